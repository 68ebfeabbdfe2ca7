"""Settings for pretraining, presets and ablations."""
