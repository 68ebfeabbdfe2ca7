"""Install `kernels/` and `configs/` inside `hybridinr_jax`, whether or not the clone has its links to them.

All else is in pyproject.toml, which cannot both search for packages and add some from elsewhere.
"""

from setuptools import find_namespace_packages, setup

outside = {"hybridinr_jax.kernels": "kernels", "hybridinr_jax.configs": "configs"}
setup(packages=sorted({*find_namespace_packages(include=["hybridinr_jax*"]), *outside}), package_dir=outside)
