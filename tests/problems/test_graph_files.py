import bz2
import gzip
import itertools
import lzma
import math
import random
import time
from fractions import Fraction

import pytest

import einweave as ew
from einweave.errors import FileError
from einweave.problems.graphs.sources import as_graph


@pytest.fixture
def read(saved):
    def read(text, is_weighted=False, format=None, columns=None):
        return as_graph(saved(text), is_weighted, None, format, columns)

    return read


def ends(graph):
    return [edge[:2] for edge in graph.edges]


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n3 4\n",
        "\ufeff# a path\r\n1\t2\r\n\r\n 2  3 # middle\r\n3 4",
        "1 2\r2 3\r3 4\r2 1\r",
        "My graph of 4 things\n\nleft;right\n1;2\n;\n2;3;\n3;4\n",
        '"source","target","weight"\n"1","2","0.5"\n2, 3, 1\n3,4,7\n',
        ",a,b\n0,1,2\n1,2,3\n2,3,4\n",
        "Id,Source,Target,Type\n7,1,2,Undirected\n8,2,3,Undirected\n9,3,4,\n",
        "1.000e+00 2.0\n02 3\n3 4\n",
        "1 2 {}\n2 3 {'weight': 1, 'colour': 'red'}\n3 4 {}\n",
        "4 3\n1 2 1\n2 3 -1\n3 4 1\n",
        "%%MatrixMarket matrix coordinate integer symmetric\n4 4 3\n2 1 1\n3 2 1\n4 3 1\n",
        "c a path\np edge 4 3\ne 1 2\ne 2 3\ne 3 4\n",
        "A title\nP COL 4 6\nE 1 2\nE 2 1\nE 2 3\nE 3 2\nc halfway\nE\t3\t4\nE 4 3\n",
        f"p edge {'0' * 40}4 {'0' * 40}3\ne 1 2\ne 2 3\ne 3 4\n",
        "p tw 4 3\n1 2\n2 3\n3 4\n",
        "source,target\n1,2\n2,3\n\ufeffSource,Target\n3,4\n",
        "Edges from A to B\n=======\n1 2\n2 3\n3 4\n",
        "\tsource\ttarget\tnote\n0\t1\t2\t\n1\t2\t3\tnew\n2\t3\t4\t\n",
        ",0,1\n0,1,2\n1,2,3\n2,3,4\n",
        ",from,to\n,1,2\n,2,3 # middle\n,3,4\n",
        "1|2|\n2|3|\n3|4|\n",
        "| source | target |\n|---|:---|\n| 1 | 2 |\n| 2 | 3 |\n| 3 | 4 |\n",
        "Test instance G1\n4 3\n1 2 1\n2 3 -1\n3 4 1\n",
        "# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n3\t4\n",
    ],
)
def test_a_path_reads_the_same_however_it_is_saved(read, text):
    graph = read(text)
    assert sorted(graph.vertices) == [1, 2, 3, 4]
    assert sorted(map(sorted, ends(graph))) == [[1, 2], [2, 3], [3, 4]]


def test_vertices_may_have_names(read):
    graph = read('From,To\nSan José,"Washington, DC"\nSan José,Lima\n')
    assert ends(graph) == [("San José", "Washington, DC"), ("San José", "Lima")]
    assert read("a,site #3\nb,site\xa0#3\n").vertices == ["a", "site #3", "b"]
    assert len(read("a b\nc d\nb j\nu v\n").edges) == 4
    assert len(read("s 1\n1 t\ns t\n", format="edges").edges) == 3
    assert ends(read("0,1\n1,2\n")) == [(0, 1), (1, 2)]
    assert len(read("node1 node2\nnode3 node4\n").edges) == 2
    assert read('source,target\nA,"Apt # 4"\nA,"Apt # 5"\n').vertices == ["A", "Apt # 4", "Apt # 5"]
    assert read('ZA,"NA"\nBW,"NA" # Namibia\n').vertices == ["ZA", "NA", "BW"]
    assert ends(read("u v\nv w\n")) == [("u", "v"), ("v", "w")]
    assert read("u,v,weight\na,b,2\n", is_weighted=True).edges == [("a", "b", 2)]
    assert ends(read('# tags\na,#b\n"#b",c\n')) == [("a", "#b"), ("#b", "c")]


def test_a_first_line_of_counts_is_no_edge_where_edges_are_listed_both_ways(read):
    pairs = "".join(f"{u} {v}\n" for u, v in itertools.permutations(range(1, 5), 2))
    graph = read(f"4 6\n{pairs}")
    assert (graph.vertices, len(graph.edges)) == ([1, 2, 3, 4], 6)
    assert ends(read("3 4\n1 2\n2 3\n"))[0] == (3, 4)
    assert ends(read("4 3\n3 2\n2 1\n"))[0] == (4, 3)


@pytest.mark.parametrize("format", [None, "gset"])
@pytest.mark.parametrize("title", ["Test graph", "nodes edges", "A complete graph"])
def test_words_above_the_counts_are_a_title(read, title, format):
    pairs = [*itertools.combinations(range(1, 5), 2)]
    text = "".join(f"{u} {v}\n" for u, v in pairs)
    assert ends(read(f"{title}\n4 6\n{text}", format=format)) == pairs


def test_declared_vertices_and_weights_are_kept(read):
    graph = read("p edge 3 1\nn 2 2.5\ne 1 2\n")
    assert (list(graph.vertices), graph.weights) == ([1, 2, 3], {2: 2.5})
    assert read("9 1\n1 2 5\n").vertices == list(range(1, 10))


@pytest.mark.parametrize(
    "text",
    [
        "1 2 0.1\n2 3 -4\n",
        "3 2 \r\n1 2 .1\r\n2 3 -4.0\r\n",
        "1 2 1e-1\n2 1 0.1\n2 3 -4\n3 2 -4\n",
        "i;j;J\n1;2;0.1\n2;3;\N{MINUS SIGN}4\n",
        "Weight,Source,Target,Year\n0.1,1,2,1999\n-4,2,3,2001\n",
        ",a,b,weight\n0,1,2,0.1\n1,2,3,-4\n",
        "1 2 {'weight': 0.1}\n2 3 {'colour': 'red', 'weight': np.float64(-4.0)}\n",
        "1 2 {'weight': 0.1, 'old': {'weight': 1}}\n2 3 {'weight': -4}\n",
        "Unnamed: 0,source,target,weight\n0,1,2,0.1\n1,2,3,-4\n",
        "1,2,{'weight': 0.1}\n2,3,{'weight': -4}\n",
        f"1 2 1.0e-001\n2 3 -4.{'0' * 40}e+000\n",
        "3 2\n1 2 0.1\n2 1 0.1\n2 3 -4\n3 2 -4\n",
        "source;target;weight\n1;2;0,100\n2;3;-4,000\n",
        "1\t2\t0,1\n2\t3\t-4\n",
        'from,to,Cost (EUR),p_value\n1,2,"0,1",0.5\n2,3,-4,0.5\n',
        "p edge 3 2\ne 1 2 0.1\ne 2 3 -4\n",
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 2 0.1\n2 3 -4\n",
    ],
)
def test_edge_weights_are_read_exactly(read, text):
    assert read(text, is_weighted=True).edges == [(1, 2, Fraction(1, 10)), (2, 3, -4)]


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".xz", lzma), (".bz2", bz2)])
def test_a_compressed_file_reads_as_the_plain_one(saved, suffix, module):
    packed = module.compress(b"a b\nb c\n")
    assert ends(as_graph(saved(packed, f"path{suffix.upper()}"), False)) == [("a", "b"), ("b", "c")]
    for spoiled in packed[:-9], b"a b\nb c\n":
        with pytest.raises(FileError, match=rf"not a whole \w+ file.*drop \{suffix}"):
            as_graph(saved(spoiled, f"path{suffix}"), False)
    with pytest.raises(FileError, match=r"if compressed name it \.gz"):
        as_graph(saved(packed), False)
    with pytest.raises(FileError, match="No such file"):
        as_graph(f"absent{suffix}", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no edges"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 0\n", "has no edges"),
        ("1 2\n3\n", "line 2 .* expected two vertex names"),
        ("1 2 3 4\n", "line 1 .* expected two vertex names"),
        ("1 2\n2 3 4\n", "line 2 .* in 2 whole fields"),
        ("3 2\n1 2\n1 3\n", "could be an edge, or the counts"),
        ('u,v,""\na,b,""\nb,c,""\n', "line 1 .* could be a heading"),
        ("4 6\n1 2\n1 3\n1 4\n2 3\n2 4\n", "line 1 .* has 5 edges, not 6"),
        ("u,v\na,b\nb,c\n", "line 1 .* could be a heading or an edge"),
        ("source,target\na,#b\n#b,c\n", "line 3 .* a comment, a name or .* quote it"),
        ("source target weight, kg\na b 0,5\nb c 1,5\n", "line 2 .* a decimal comma"),
        ("1\t2\t1,500\n2\t3\t7\n", "line 1 .* decimals or thousands"),
        ("1 2 1,500\n2 3 7\n", "line 2 .* in 2 whole fields"),
        ("1 2 0,1\n2 3 -4,0\n", "line 1 .* a decimal comma"),
        ("left right\n1 2\nleft right\n2 3\n3 4\n", "could be a heading"),
        ("1;2;1.500\n2;3;0,5\n", "line 2 .* decimals or thousands"),
        ("source,target,weight\n1,2,0,5\n2,3,1,5\n", "line 1 .* or a decimal comma"),
        ("source,target\n", "has no edges"),
        ("source,target\n1,2.0\n2,3.0\n3,NaN\n", "line 4 .* 'NaN' may be a missing value"),
        ("source,target\nLima,Quito\nCali,NA\n", "line 3 .* 'NA' may be a missing value"),
        ("source,target,weight\nLima,,2\n", "line 2 .* '' may be a missing value"),
        ("1,2\n2,3\nTotal,2\n", "line 3 .* could be a heading"),
        ("source,target\nA,Apt # 4\nA,Apt # 5\n", "line 2 .* 'Apt' .* cut by .* a comment"),
        ("1,2\n2,3\nsource,target\n3,4\n", "line 1 .* if this is a title"),
        ("source,target\na,b\nfrom,to\nb,c\n", "line 3 .* could be a heading"),
        ("source,target\n1,2\nleft,right\n2,3\n3,4\n", "line 3 .* could be a heading"),
        ("0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n", "line 1 .* list a matrix as edges"),
        ("0 2.5\n2.5 0\n", "line 1 .* looks like a matrix"),
        ("%%MatrixMarket matrix coordinate real general\n3 4 2\n2 1 1\n3 2 1\n", "square matrix"),
        ("%%MatrixMarket matrix array real general\n2 2\n0\n1\n1\n0\n", "line 1 .* coordinates"),
        ("%%MatrixMarket matrix coordinate real skew-symmetric\n2 2 1\n2 1 1\n", "coordinates"),
        ("1 2 {'cost': 3}\n", "line 1 .* expected a weight"),
        ("(0, 1)\n(1, 2)\n", "line 1 .* cut by a bracket"),
        ("1 -> 2\n2 -> 3\n", "which columns are the edge's ends"),
        ("e 1 2\ne 2 3\n", "which columns are the edge's ends"),
        ("id,a,b\n0,1,2\n1,2,3\n", "which columns are the edge's ends"),
        ("protein1\tprotein2\nTP53\tMDM2\nMDM2\tAKT1\n", "could be a heading or an edge"),
        ("p edge 3 3\ne 1 2\ne 2 3\n", "has 2 edges, not 3; it may be cut short"),
        ("p edge 3 1\ne 0 2\n", "line 2 .* from 1 to 3, not '0'"),
        ("p edge 3 1\nx 1 2\n", "line 2 .* expected 'e VERTEX VERTEX'"),
        ("p edge 1000000000 0\n", "the limit is 1,000,000 vertices"),
        ("1000000000 1\n1 2 1\n", "line 1 .* the limit is 1,000,000 vertices"),
        ("4 3\n1 2 1\n2 3 1\n", "line 1 .* has 2 edges, not 3"),
        ("3 2\n1 2 1\n2 4 1\n", "line 1 .* has more vertices"),
        ("3 3 2\n1 2 1\n2 3 1\n", "could be an edge, or the counts"),
        ("1 2 1\n2 3 1\n1 2 1\n", "line 3 .* could add up or replace"),
        ("p edge 2 2\ne 1 2 1\ne 2 1 5\n", "line 3 .* could add up or replace"),
        ("p edge 2 1\ne 1 2 nan\n", "line 2 .* expected a weight"),
        ("source,target,year\n1,2,1999\n", "which column is the edge's weight"),
        *(
            (f"{names}\n7,1,2\n8,2,3\n", "line 1 .* which columns")
            for names in ("id,i,j", "J,i,j", "w,i,j", "u,cost,w", "# weight,source,target")
        ),
        *((f"1{x}2{y}7\n2{x}3{y}5\n", "mixed separators") for x, y in (" \t", " ,", "- ")),
        (",a,b\na,0,1\nb,1,0\n", "which columns"),
        ("2 -1 -1\n-1 2 -1\n-1 -1 2\n", "which columns"),
        ("1 2 {'weight': Fraction(1, 3)}\n", "expected a weight"),
        ("# Nodes: 4 Edges: 3\n1 2\n2 3\n", "line 1 .* has 2 edges"),
        ("% sym unweighted\n% 3 4 4\n1 2\n2 3\n", "line 2 .* has 2 edges"),
        ("1,2\n#N/A,3\n2,3\n", "line 2 .* a missing value"),
        ("% bip unweighted\n1 1\n1 2\n", "each side is numbered from 1"),
        ("6 6\n1 2\n5 6\n3 4\n", "has 3 edges, not 6"),
        ("p cnf 3 1\n1 2 0\n", "this is a formula"),
        ("1 2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_the_line_and_the_fault(read, text, message):
    with pytest.raises(FileError, match=message):
        read(text, is_weighted=True)


@pytest.mark.parametrize("header", ["p edge 5 4", "5 4"])
@pytest.mark.parametrize("kept", [1, 2, 3])
def test_a_file_with_counts_is_refused_wherever_it_is_cut(read, header, kept):
    lines = [header, "1 2 1", "2 3 1", "3 4 1", "4 5 1"]
    with pytest.raises(FileError, match=f"has {kept} edges, not 4; it may be cut short"):
        read("\n".join(lines[: 1 + kept]))


# A file in doubt, the doubt, the options that settle it, and the edges that it then has.
DOUBTS = [
    (
        "source;target;score\n1;2;0,5\n",
        "edge's weight",
        {"columns": "source,target,score"},
        [(1, 2, 0.5)],
    ),
    (
        "source,target,corr,p_value\n1,2,0.5,0.01\n",
        "edge's weight",
        {"columns": [1, 2, "Corr"]},
        [(1, 2, 0.5)],
    ),
    ("source,target,year\n1,2,1999\n", "edge's weight", {"columns": "1,2"}, [(1, 2, 1)]),
    (
        "source_id,source,target_id,target\n1,a,2,b\n",
        "two vertex names",
        {"columns": ("source", "target")},
        [("a", "b", 1)],
    ),
    ('"V1" "V2"\n"1" 5 6\n"2" 6 7\n', "an index", {"columns": [2, 3]}, [(5, 6, 1), (6, 7, 1)]),
    (" source target\n0 5 6\n1 6 7\n", "an index", {"columns": "2,3"}, [(5, 6, 1), (6, 7, 1)]),
    ('"from" "to" "weight"\n"9" a b 3\n', "an index", {"columns": "2,3,4"}, [("a", "b", 3)]),
    ("city1,city2,km\nLima,Quito,3\n", "edge's ends", {"columns": "1,2"}, [("Lima", "Quito", 1)]),
    ("0.5 1 2\n1.5 2 3\n", "edge's ends", {"columns": "2,3,1"}, [(1, 2, 0.5), (2, 3, 1.5)]),
    ("0,1\nLima,Quito\n", "a heading", {"format": "table"}, [("Lima", "Quito", 1)]),
    ("x y\na b\n", "a heading", {"format": "table"}, [("a", "b", 1)]),
    ("0 1 5\n2 0 3\n1 2 0\n", "a matrix", {"format": "edges"}, [(0, 1, 5), (2, 0, 3), (1, 2, 0)]),
    ("3 1\n1 2\n", "or the counts", {"format": "gset"}, [(1, 2, 1)]),
    ("3 1\n1 2\n", "or the counts", {"format": "edges"}, [(3, 1, 1), (1, 2, 1)]),
    ("700 900\n10 55\n", "cut short", {"format": "edges"}, [(700, 900, 1), (10, 55, 1)]),
]


@pytest.mark.parametrize(("text", "doubt", "options", "edges"), DOUBTS)
def test_a_doubt_is_refused_with_the_option_that_settles_it(read, text, doubt, options, edges):
    with pytest.raises(FileError, match=f"line 1 .*{doubt}.*--{next(iter(options))}"):
        read(text, is_weighted=True)
    assert read(text, is_weighted=True, **options).edges == edges


@pytest.mark.parametrize("text", ["0 1 1\n1 0 1\n1 1 0\n", "1,1,0\n1,1,1\n0,1,1\n"])
def test_a_small_adjacency_matrix_is_not_read_as_edges(read, text):
    with pytest.raises(FileError, match="looks like a matrix"):
        read(text)


def test_every_graph_task_takes_the_layout(saved):
    path, layout = saved("k,a,b,z\n7,p,q,3\n8,q,r,4\n"), {"format": "table", "columns": "a,b,z"}
    assert ew.problems.independent_set(path, **layout).solution == ["p", "r"]
    assert ew.problems.max_cut(path, **layout).value == 7
    assert ew.problems.spin_glass(path, **layout).value == -7
    assert ew.problems.independence_polynomial(path, **layout).value == [1, 3, 1]
    cold = ew.problems.thermal_ensemble("max-cut", path, 0.01, **layout)
    assert cold.value == pytest.approx(700 / math.log(10) + math.log10(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "csv"}, "use edges, table, gset"),
        *(({"columns": x}, "name or number the ends") for x in ("a", "a,a", 3)),
        *(({"columns": x}, "must match just one") for x in ([0, 1], "a,c", "1,3", "a,1")),
    ],
)
def test_a_bad_layout_names_the_remedy(read, options, message):
    with pytest.raises(ew.EinweaveError, match=message):
        read("a,b\n1,2\n", **options)


def test_only_edge_lists_have_a_layout(read):
    with pytest.raises(FileError, match="pass no format or columns"):
        read("p edge 2 1\ne 1 2\n", columns="2,3")
    with pytest.raises(ValueError, match="describe a file"):
        ew.problems.max_cut([(1, 2)], format="edges")


@pytest.mark.parametrize(
    "text",
    [
        "p edge 30 3\ne 1 2\ne 2 30\ne 4 25\n",
        "p edge 30 2\ne 1 2 5\ne 4 25 7\n",
        "30 2\n1 3 5\n4 25 7\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n30 30 2\n2 1\n30 25\n",
    ],
)
def test_a_file_with_counts_is_refused_at_any_character_below_them(read, text):
    below_counts = text.index("\n", text.index("30")) + 2
    for length in range(below_counts, len(text) - 1):
        with pytest.raises(FileError):
            read(text[:length])
    assert read(text[:-1], is_weighted=True) == read(text, is_weighted=True)


@pytest.mark.parametrize(
    "text",
    [
        "1 2 5\n2 3",
        "a,b\nb",
        'a,b\nb,"San Jo',
        "source,target,weight,year\n1,2,3,1999\n2,3,4",
        "1 2 {}\n2 3 {'weight': 2",
        "1 2 {}\n2 3",
    ],
)
def test_an_edge_list_that_ends_within_a_row_is_refused(read, text):
    with pytest.raises(FileError, match=f"line {text.count(chr(10)) + 1} "):
        read(text)


def test_random_graphs_read_the_same_however_they_are_saved(read):
    rng = random.Random(0)
    for _ in range(300):
        names = rng.choice([range(1, 9), ["Lima", "Quito", "Cali", "Cusco", "Arica", "Tacna"]])
        pairs = rng.sample([*itertools.combinations(names, 2)], rng.randint(4, 9))
        edges = [(u, v, Fraction(rng.randint(-999, 999), 100)) for u, v in pairs]
        separator = rng.choice([" ", "  ", "\t", ",", ", ", ";", "|"])
        point = rng.choice(".,") if separator in "\t;" else "."
        quote = rng.choice(["", '"'])
        rows = [
            [f"{quote}{u}{quote}", f"{quote}{v}{quote}", f"{float(w)}".replace(".", point)]
            for u, v, w in edges
        ]
        if header := rng.choice([None, "source target weight", "FROM TO COST", "i j J"]):
            rows.insert(0, header.split())
        lines = [separator.join(row) + rng.choice(["", "", " # note"]) for row in rows[1:]]
        lines.insert(rng.randrange(len(lines)), rng.choice(["", "# a, b; c", "% 1 2"]))
        title = ["Roads of the Andes"] if header and rng.random() < 0.5 else []
        text = rng.choice(["\n", "\r\n", "\r"]).join([*title, separator.join(rows[0]), *lines])
        assert read(rng.choice(["", "\ufeff"]) + text, is_weighted=True).edges == edges, text


def test_a_long_line_of_open_braces_is_refused_quickly(read):
    began = time.thread_time()
    with pytest.raises(FileError, match="line 1"):
        read("a b" + " {" * 200_000)
    assert time.thread_time() - began < 3
