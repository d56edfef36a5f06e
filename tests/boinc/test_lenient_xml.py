"""Files that BOINC's server reads although they are not well-formed."""

import pytest
from lxml import etree

from musterd.boinc.lenient_xml import LenientXmlFile
from musterd.dispatch.plan_classes.reading import read_plan_classes
from musterd.errors import MusterdError

CLEAN = """<plan_classes>
<plan_class><name>a</name>
<min_ncpus>2</min_ncpus><os_regex>x&amp;y</os_regex></plan_class>
<plan_class><name>b</name><max_threads>4</max_threads></plan_class>
<plan_class><name>c</name><cuda/></plan_class>
</plan_classes>"""


def shape(text):
    return b"".join(etree.tostring(LenientXmlFile("spec", "plan_classes", text).root).split())


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("2</min_ncpus>", "2<min_ncpus>", "line 3: the second <min_ncpus> is read as </min_ncpus>"),
        ("4</max_threads>", "4<max_threads>", "line 4: the second <max_threads> is read as </max_threads>"),
        ("2</min_ncpus>", "2", "line 3: the missing </min_ncpus> is supplied"),
        ("2</min_ncpus>", "2</min_cpus>", "line 3: </min_cpus> is read as </min_ncpus>"),
        ("2</min_ncpus>", "2</max_threads>", "line 3: </max_threads> is read as </min_ncpus>"),
        (
            "<name>a</name>",
            "<name>a</name><!-- try --nthreads -->",
            "line 2: read in spite of this error: Double",
        ),
        ("x&amp;y", "x&y", None),
    ],
)
def test_a_slip_changes_nothing_and_is_listed(old, new, note):
    text = CLEAN.replace(old, new)
    assert shape(text) == shape(CLEAN)
    notes = LenientXmlFile("spec", "plan_classes", text).notes
    assert [each[: len(f"spec, {note}")] for each in notes] == [f"spec, {note}"] * bool(note)


@pytest.mark.parametrize("text", [CLEAN[:-20], CLEAN[:60], CLEAN + "<!-- open", "", "<a>" * 5000])
def test_a_file_that_cannot_be_read_whole_is_refused(text):
    with pytest.raises(MusterdError, match=r"^spec, line \d+: "):
        read_plan_classes(text.encode(), "spec")


def test_classes_that_boinc_passes_over_are_listed():
    more = """<plan_class><name>a</name><min_ncpus>9</min_ncpus></plan_class><plan_class/><planclass/>
        <plan_class><name>d</name><min_ncpus></min_ncpus><max_threads/><cpu_feature/></plan_class></plan_classes>"""
    file = read_plan_classes(CLEAN.replace("</plan_classes>", more).encode(), "spec")
    assert {name: (one.min_ncpus, one.max_threads) for name, one in file.classes.items()} == {
        "a": (2, 1),
        "b": (0, 4),
        "c": (0, 1),
        "d": (0, 1),
    }
    assert not file.not_understood and not file.classes["d"].cpu_feature
    for words in "<planclass> is no", "a is defined twice", "has no <name>", "the empty <min_ncpus>":
        assert sum(words in note for note in file.notes) == 1
