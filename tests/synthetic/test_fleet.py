from collections import Counter

import pytest

from musterd.errors import MusterdError
from musterd.synthetic.fleet import Fleet, Group, host_cpid, load_fleet


@pytest.mark.parametrize("preset", ["mixed", "volunteers"])
def test_the_seed_decides_the_fleet(preset):
    fleet = load_fleet(preset)
    first, again, other = (
        [machine.info for machine in Fleet(seed=seed, groups=fleet.groups).machines(200)]
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_groups_follow_their_weights_and_ranges():
    groups = Group(name="many", weight=3, cpus=(2, 6)), Group(name="few", os="windows", gpu="nvidia", gpus=2)
    machines = Fleet(groups=groups).machines(4000)
    assert Counter(machine.group.name for machine in machines)["many"] == pytest.approx(3000, rel=0.05)
    assert {machine.info.p_ncpus for machine in machines if not machine.card} == {2, 3, 4, 5, 6}
    assert {(m.platforms[0], m.card.type, m.card.count) for m in machines if m.card} == {
        ("windows_x86_64", "NVIDIA", 2)
    }


def test_a_host_id_comes_from_its_mac_address():
    assert host_cpid("site", 1) == host_cpid("site", 1) != host_cpid("site", 2)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "fleet.toml"
    path.write_bytes('\ufeff[[Group]]\r\nOS = "Windows"\r\nmemory-gb = "8"\r\n'.encode())
    (machine,) = load_fleet(str(path)).machines(1)
    assert (machine.platforms[0], machine.info.m_nbytes) == ("windows_x86_64", 8 * 2**30)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("cpus = 0", "[[group]] 2, cpus"),
        ("cpus = [1, 2, 3]", "[[group]] 2, cpus"),
        ("availability = [0.5, 80]", "[[group]] 2, availability"),
        ("gflops = nan", "[[group]] 2, gflops"),
        ('client = "new"', "[[group]] 2, client"),
        ('os = "beos"', "os cannot be 'beos'; use one of linux"),
        ("memory = 8", "[[group]] 2: there is no field 'memory'; did you mean memory_gb?"),
        ("zzz = 8", "use one of name, weight"),
        ("fail = 0.6\ncheat = 0.6", "fail and cheat"),
        ("vanish = 1", "[[group]] 2, vanish"),
        ("trickle_hours = 1e-9", "trickle_hours must be"),
        ("cpus = four", "line 3"),
    ],
)
def test_a_bad_file_names_the_field(tmp_path, line, named):
    path = tmp_path / "fleet.toml"
    path.write_text(f"[[group]]\n[[group]]\n{line}\n")
    with pytest.raises(MusterdError) as error:
        load_fleet(str(path))
    assert str(path) in str(error.value)
    assert named in str(error.value)


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(MusterdError, match="mixed, uniform, volunteers"):
        load_fleet("everyone")
