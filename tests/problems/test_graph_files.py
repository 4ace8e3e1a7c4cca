import gzip
import itertools
import time
from fractions import Fraction

import pytest

from einweave.errors import FileError
from einweave.problems.graphs.sources import as_graph


@pytest.fixture
def read(saved):
    return lambda text, is_weighted=False: as_graph(saved(text), is_weighted)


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
    ],
)
def test_a_path_reads_the_same_however_it_is_saved(read, text):
    graph = read(text)
    assert sorted(graph.vertices) == [1, 2, 3, 4]
    assert sorted(map(sorted, ends(graph))) == [[1, 2], [2, 3], [3, 4]]


def test_vertices_may_have_names(read):
    graph = read('From,To\nSan José,"Washington, DC"\nSan José,Lima\n')
    assert ends(graph) == [("San José", "Washington, DC"), ("San José", "Lima")]
    assert read("a,site #3\nb,site\xa0#3 # the same\n").vertices == ["a", "site #3", "b"]
    assert len(read("a b\nc d\ni j\nu v\n").edges) == 4
    assert len(read("node1 node2\nnode3 node4\n").edges) == 2
    assert len(read("1e5 a\n10e4 a\n").vertices) == 3
    assert ends(read("u v\nv w\n")) == [("u", "v"), ("v", "w")]
    assert read("u,v,weight\na,b,2\n", is_weighted=True).edges == [("a", "b", 2)]
    assert ends(read('# tags\na,#b\n"#b",c\n')) == [("a", "#b"), ("#b", "c")]


def test_a_first_line_of_counts_is_no_edge_where_edges_are_listed_both_ways(read):
    pairs = "".join(f"{u} {v}\n" for u, v in itertools.permutations(range(1, 5), 2))
    graph = read(f"4 6\n{pairs}")
    assert (graph.vertices, len(graph.edges)) == ([1, 2, 3, 4], 6)
    assert ends(read("3 4\n1 2\n2 3\n"))[0] == (3, 4)
    assert ends(read("700 900\n10 700\n10 55\n"))[0] == (700, 900)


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
        "1,2,{'weight': 0.1}\n2,3,{'weight': -4}\n",
        f"1 2 1.0e-001\n2 3 -4.{'0' * 40}e+000\n",
        "3 2\n1 2 0.1\n2 1 0.1\n2 3 -4\n3 2 -4\n",
        "p edge 3 2\ne 1 2 0.1\ne 2 3 -4\n",
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n1 2 0.1\n2 3 -4\n",
    ],
)
def test_edge_weights_are_read_exactly(read, text):
    assert read(text, is_weighted=True).edges == [(1, 2, Fraction(1, 10)), (2, 3, -4)]


def test_a_gzipped_file_reads_as_the_plain_one(saved):
    packed = gzip.compress(b"a b\nb c\n")
    assert ends(as_graph(saved(packed, "path.GZ"), False)) == [("a", "b"), ("b", "c")]
    with pytest.raises(FileError, match="not a whole gzip file"):
        as_graph(saved(packed[:-9], "path.gz"), False)
    with pytest.raises(FileError, match=r"if gzipped name it \.gz"):
        as_graph(saved(packed), False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no edges"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 0\n", "has no edges"),
        ("1 2\n3\n", "line 2 .* expected two vertex names"),
        ("1 2 3 4\n", "line 1 .* expected two vertex names"),
        ("1 2\n2 3 4\n", "line 2 .* on every line or on none"),
        ("3 2\n1 2\n1 3\n", "could be an edge, or the counts"),
        ("4 6\n1 2\n1 3\n1 4\n2 3\n2 4\n", "line 1 .* has 5 edges, not 6"),
        ("u,v\na,b\nb,c\n", "line 1 .* could be a heading or an edge"),
        ("source,target\na,#b\n#b,c\n", "line 3 .* could be a comment or an edge"),
        ("1 2 0,5\n2 3 1,5\n", "line 1 .* decimal points, not commas"),
        ("(0, 1)\n(1, 2)\n", "line 1 .* unmatched bracket"),
        ("1 -> 2\n2 -> 3\n", "every line has '->'"),
        ("e 1 2\ne 2 3\n", "every line has 'e'.*p edge"),
        ("id,a,b\n0,1,2\n1,2,3\n", "which columns are the edge's ends"),
        ("protein1\tprotein2\nTP53\tMDM2\nMDM2\tAKT1\n", "could be a heading or an edge"),
        ("p edge 3 3\ne 1 2\ne 2 3\n", "has 2 edges, not 3; it may be cut short"),
        ("p edge 3 1\ne 0 2\n", "line 2 .* from 1 to 3, not '0'"),
        ("p edge 3 1\nx 1 2\n", "line 2 .* expected 'e VERTEX VERTEX'"),
        ("p edge 1000000000 0\n", "the limit is 1,000,000 vertices"),
        ("1000000000 1\n1 2 1\n", "line 1 .* the limit is 1,000,000 vertices"),
        ("4 3\n1 2 1\n2 3 1\n", "line 1 .* has 2 edges, not 3"),
        ("3 2\n1 2 1\n2 4 1\n", "line 3 .* two of the header's 3 vertices"),
        ("3 3 2\n1 2 1\n2 3 1\n", "could be an edge, or the counts"),
        ("1 2 1\n2 3 1\n1 2 1\n", "line 3 .* could add up or replace"),
        ("p edge 2 2\ne 1 2 1\ne 2 1 5\n", "line 3 .* could add up or replace"),
        ("p edge 2 1\ne 1 2 nan\n", "line 2 .* expected a weight"),
        ("source,target,year\n1,2,1999\n", "which column is the edge's weight"),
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


def test_a_long_line_of_open_braces_is_refused_quickly(read):
    began = time.thread_time()
    with pytest.raises(FileError, match="line 1"):
        read("a b" + " {" * 200_000)
    assert time.thread_time() - began < 3
