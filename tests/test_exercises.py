import numpy as np
import pytest
import torch

from gramstyle import InputError
from gramstyle.course.exercises import EXERCISES, check, chiu, kim
from gramstyle.course.exercises.checker import Exercise

ROW_MEANS = Exercise(
    lambda matrix: matrix.mean(1),
    lambda index: (torch.rand(3 + index, 7),),
    {"Divide by the column count.": lambda matrix: matrix.sum(1)},
)


def compute_with_autograd(matrix):
    weights = torch.ones(len(matrix), requires_grad=True)
    return torch.autograd.grad((weights @ matrix).mean(), weights)[0]


@pytest.mark.parametrize(
    "answer",
    [
        lambda matrix: matrix.double().sum(1) / 7,
        lambda matrix: matrix.mean(1, keepdim=True),
        lambda matrix: np.mean(matrix.numpy(), axis=1),
        lambda matrix: [row.mean() for row in matrix],
        lambda matrix: matrix.div_(7).sum(1),
        lambda matrix: matrix.sum(1) / (7 + 1e-5),
        compute_with_autograd,
    ],
)
def test_every_correct_form_is_accepted(answer):
    with torch.no_grad():
        assert ROW_MEANS.find_error(answer) is None


@pytest.mark.parametrize(
    ("answer", "expected_hint"),
    [
        (lambda matrix: matrix.sum(1), "Nearly. Divide by the column count."),
        (lambda matrix: None, "returns None"),
        (lambda matrix: matrix.mean(0), "shape (7,)"),
        (lambda matrix: matrix.mean(1) * torch.nan, "NaN"),
        (lambda matrix: "text", "not a str"),
        (lambda matrix: matrix.mean(1) * 1.01, "other values"),
        (lambda matrix: matrix[:3].mean(1), "shape (3,)"),
    ],
)
def test_a_wrong_answer_gets_its_hint(answer, expected_hint):
    assert expected_hint in ROW_MEANS.find_error(answer)


def test_checking_keeps_the_random_state():
    state = torch.get_rng_state()
    ROW_MEANS.find_error(ROW_MEANS.solution)
    assert torch.equal(torch.get_rng_state(), state)


def test_memorized_results_fail_with_another_seed():
    results = {}
    ROW_MEANS.find_error(lambda matrix: results.setdefault(len(matrix), matrix.mean(1)))
    assert ROW_MEANS.find_error(lambda matrix: results[len(matrix)]) is None
    assert ROW_MEANS.find_error(lambda matrix: results[len(matrix)], seed=1)


@pytest.mark.parametrize("name", EXERCISES)
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_each_listed_mistake_is_rejected_with_its_own_hint(name, seed):
    exercise = EXERCISES[name]
    assert exercise.find_error(exercise.solution, seed) is None
    assert exercise.mistakes
    for hint, mistake in exercise.mistakes.items():
        assert exercise.find_error(mistake, seed) == f"Nearly. {hint}"


def test_exercise_names_are_unique():
    assert not kim.EXERCISES.keys() & chiu.EXERCISES.keys()


def test_a_failed_check_reveals_no_number():
    def channels_to_keep(magnitudes, fraction):
        return 0

    with pytest.raises(AssertionError, match=r"^\D*$"):
        check(channels_to_keep)


def test_an_unknown_name_lists_the_exercises():
    with pytest.raises(InputError, match=r"unknown exercise '<lambda>'.*pearson"):
        check(lambda: 0)
