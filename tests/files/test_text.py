import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import reread, written

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError

POINTS = [[1289.814, 4320978.613, -170.5], [12.25, 0.5, 3]]
ROWS = "1289.814,4320978.613,-170.5\n12.25,0.5,3\n"
GERMAN = ROWS.replace(",", ";").replace(".", ",")
SAVED = {
    "bare": ROWS,
    "crlf": ROWS.replace("\n", "\r\n"),
    "cr": ROWS.replace("\n", "\r"),
    "no last line end": ROWS.strip(),
    "tabs": ROWS.replace(",", "\t"),
    "aligned": "  " + ROWS.replace(",", "    "),
    "comma and space": ROWS.replace(",", ", "),
    "byte order mark": "\ufeffX,Y,Z\n" + ROWS,
    "decimal commas": "X;Y;Z\n" + GERMAN,
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "decimal commas in quotes": '"1289,814","4320978,613","-170,5"\n"12,25","0,5","3"\n',
    "sep line": "sep=;\nx;y;z\n" + GERMAN,
    "title": "Survey of 2024,,\n,,\nx,y,z\n" + ROWS,
    "title with numbers": "2024 01 15 survey\nx y z\n" + ROWS.replace(",", " "),
    "blank rows": "x,y,z\n\n" + ROWS.replace("\n", "\n,,\n\n"),
    "repeated titles": "x,y,z\n" + ROWS.replace("\n", "\nx,y,z\n", 1),
    "another order": "Z,id,y,X\n-170.5,1,4320978.613,1289.814\n3,2,0.5,12.25\n",
    "units": "X [m],Y (m),Z [m]\n" + ROWS,
    "survey titles": "Northing,Easting,Elevation\n4320978.613,1289.814,-170.5\n0.5,12.25,3\n",
    "cloudcompare": "//X,Y,Z\n2\n" + ROWS,
    "comments": "# made 1 2 3\n" + ROWS + "# end\n",
    "thousands": 'x,y,z\n"1,289.814","4,320,978.613",-170.5\n12.25,0.5,3\n',
    "german thousands": "x;y;z\n1.289,814;4.320.978,613;-170,5\n12,25;0,5;3\n",
    "exponents": "1.289814E+03,4.320978613e6,-1.705e+002\n+12.25,.5,3.\n",
    "footer": "id,x,y,z\na," + ROWS.replace("\n", "\nb,", 1) + "Total,1302,4320979,-167\nEnd of data\n",
}
REFUSED = {
    "x,y,z\n1,5,2,5,3,5\n": "3 titles, but rows have 6 cells.*--columns",
    "1,500\t2,250\t3,125\n": "'1,500'.*--decimal=comma",
    "1.234.567 1.5 2\n": "points in '1.234.567'",
    "100,500 200,250 300,125\n": "--decimal=comma",
    "1\t2\t3\n" * 500 + "1,500\t2\t3\n": "--decimal=comma",
    "1,0.5,0.5,0.5\n2,0.5,0.5,0.5\n3,0.5,0.5,0.5\n": "counts the rows.*--columns",
    "a,b,c,d\n5,0.5,0.5,0.5\n": "titles on line 1.*--columns",
    "0,1,2\n0.5,0.5,0.5\n": "pandas",
    "n/a,1,2\n" + ROWS: "line 1 has 'n/a' in column 1",
    ROWS + "#DIV/0!,1,2\n": "line 3 has '#DIV/0!'",
    ROWS + "1,2": "line 3 has nothing in column 3",
    "\0".join(ROWS): "UTF-16",
    "Scanned on\n2024 01 15\nby the north team\nin the rain\nwith a tripod\n": "not rows of numbers",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_as_people_save_it(text):
    assert_array_equal(reread(text.encode(), ".csv").positions, POINTS)


@pytest.mark.parametrize(("text", "cause"), REFUSED.items(), ids=range(len(REFUSED)))
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(CodecError, match=cause):
        files.read(text.encode(), ".csv")


def test_options_settle_what_is_ambiguous():
    text = b"1,500\t2,250\t3,125\n"
    assert_array_equal(reread(text, ".txt", decimal="comma").positions, [[1.5, 2.25, 3.125]])
    assert_array_equal(reread(text, ".txt", decimal="point").positions, [[1500, 2250, 3125]])
    assert_array_equal(reread(b"a,b,c,d\n1,2,3,4\n", ".csv", columns="id,z,y,x").positions, [[4, 3, 2]])


def test_labels_and_missing_values():
    text = 'x,y,z,kind,i\n1,2,3,"oak, ""old""",7\n4,,6,"café\nroof",\n'.encode()
    cloud = reread(text, ".csv")
    assert_array_equal(cloud.positions, [[1, 2, 3], [4, np.nan, 6]])
    assert cloud.attributes["kind"].tolist() == ['oak, "old"', "café\nroof"]
    assert_array_equal(cloud.attributes["i"], [7, np.nan])


def test_rows_wider_than_the_first_ones():
    assert reread(b"1 2 3\n" * 300 + b"1 2 3 4\n", ".xyz").attributes["column4"][-1] == 4


def test_pts_of_two_scans():
    cloud = reread(b"2\n1 2 3 -9\n4 5 6 -9\n1\n7 8 9 -9\n", ".pts")
    assert_array_equal(cloud.positions, np.arange(1, 10).reshape(3, 3))


def test_titles_alone_are_no_points():
    assert len(reread(b"X,Y,Z\r\n", ".csv")) == 0


@pytest.mark.parametrize(
    "style", ["%d", "%.3f", "%.6f", "%.10f", "%g", "%.9g", "%.17g", "%.6e", "%.18e", "%r"]
)
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_every_digit_comes_back_from_a_layout_that_does_not_grow(style, kind):
    values = np.random.default_rng(0).normal(0, 100, (2000, 4)).astype(kind)
    lines = [[style % value for value in row] for row in values.tolist()]
    text = "".join(" ".join(line) + "\n" for line in lines).encode()
    cloud = reread(text, ".xyz")
    assert_array_equal(np.c_[cloud.positions, cloud.attributes["column4"]], np.array(lines, float))
    assert len(files.read(text, ".xyz").layout.data) < 500


def test_any_double_is_printed_and_read_exactly():
    values = np.frombuffer(np.random.default_rng(0).bytes(24 * 3000), "f8").reshape(-1, 3).copy()
    values[:2] = [[np.inf, -np.inf, -0.0], [5e-324, np.finfo("f8").max, 1e23]]
    text = written(files.Cloud(values), ".xyz")
    assert_array_equal(np.array([line.split() for line in text.decode().splitlines()], float), values)
    assert_array_equal(reread(text, ".xyz").positions, values)


def test_odd_numerals_come_back():
    text = b"007 -0.000 +1.50\n1e400 NaN -Infinity\n0.1234567890123456789012345 1e-400 -nan(ind)\n"
    expected = [[7, 0, 1.5], [np.inf, np.nan, -np.inf], [0.12345678901234568, 0, np.nan]]
    assert_array_equal(reread(text, ".xyz").positions, expected)


def test_reordered_rows_keep_their_spelling():
    cloud = files.read(b"1.0,2,3,oak\n4,5.50,6,elm", ".csv")
    attributes = {name: column[::-1] for name, column in cloud.attributes.items()}
    turned = files.Cloud(cloud.positions[::-1], attributes, cloud.layout, cloud.scale)
    assert written(turned) == b"4,5.50,6,elm\n1.0,2,3,oak"


def test_numbers_among_a_few_words_are_stored_as_numbers():
    cells = ["n/a", *map(str, range(500))]
    text = "".join(f"1.5,2,3,{cell}\n" for cell in cells).encode()
    assert reread(text, ".csv").attributes["column4"].tolist() == cells
    assert len(files.read(text, ".csv").layout.data) < 200
