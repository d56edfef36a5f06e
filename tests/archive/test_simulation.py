from musterd.archive.durability import DEFAULT_DURABILITY, Churn, Code, choose_code, yearly_loss
from musterd.synthetic.archive_sim import ArchiveFleet, ArchiveSimulation

CHURN = Churn(mean_life_days=100, silent_days=7)


def test_no_file_is_lost_in_five_years_at_an_overhead_of_at_most_two():
    code = choose_code(1000, CHURN, DEFAULT_DURABILITY, 10**10)
    outcome = ArchiveSimulation(ArchiveFleet(), code, stripes=3, seed=1).run(5 * 365)
    assert outcome.stored <= code.overhead <= 2
    assert outcome.lost_stripes == 0 and outcome.least_margin > 0
    assert outcome.repair_chunks and outcome.audit_chunks


def test_a_weak_code_loses_files_and_no_more_than_the_formula_says():
    weak = Code(needed=5, chunks=8, repair_at=7)
    lost = ArchiveSimulation(ArchiveFleet(hosts=200), weak, stripes=40, seed=1).run(365).lost_stripes
    assert 0 < lost <= 40 * yearly_loss(weak, CHURN, 1)


def test_the_code_follows_the_churn_the_durability_and_the_size():
    def overhead(life=100, durability=0.9999, nbytes=10**9):
        return choose_code(1000, Churn(life, 7), durability, nbytes).overhead

    assert overhead(life=1000) < overhead() < overhead(life=20)
    assert overhead(durability=0.9) < overhead() < overhead(durability=1 - 1e-9)
    assert overhead() < overhead(nbytes=10**12)
