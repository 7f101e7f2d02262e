from dataclasses import replace

from tuner.jobs.budget import Part, next_slice


def turns(parts, ceiling):
    """Each kernel's trials, if no chosen gains anything."""
    while not isinstance(chosen := next_slice(parts, ceiling), str):
        number, trials = chosen
        total = parts[number].trials + trials
        parts[number] = replace(parts[number], trials=total, known_trials=parts[number].known_trials + trials)
    return [part.trials for part in parts], chosen


def test_trials_go_where_the_most_time_can_be_won():
    at_its_roof, far_from_it = Part("a", 1, floor=10, cost=10), Part("b", 1, floor=2, cost=8)
    called_often, tiny = Part("c", 20, floor=0.5, cost=1), Part("d", 1, cost=0.01)
    (a, b, c, d), stopped = turns([at_its_roof, far_from_it, called_often, tiny], 301)
    assert c > b > a > d == 0 and (a + b + c, stopped) == (301, "trials")


def test_a_kernel_that_other_jobs_have_tuned_waits():
    assert next_slice([Part("old", 1, cost=2, known_trials=200), Part("new", 1, cost=1)], None)[0] == 1


def test_it_ends_when_no_search_can_find_more():
    assert next_slice([Part("a", 1, cost=1, state="finished")], 100) == "converged"
