"""Compares an answer with a reference solution, and recognizes the usual mistakes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

Answer = Callable[..., Any]
CASE_COUNT = 4


def _call_answer(answer: Answer, *arguments: Any) -> Any:
    return answer(*arguments)


@dataclass(frozen=True)
class Exercise:
    """A coding exercise.

    Attributes:
        solution: The reference answer.
        create_arguments: Returns the positional arguments of one test case, drawn from torch's
            global generator. It is given the case's index, from 0 to `CASE_COUNT - 1`, with which
            it can vary shapes and add edge cases.
        mistakes: Maps a hint to the wrong answer that gets it.
        evaluate: Called as `evaluate(answer, *arguments)`, and returns the values to compare.
            Replace it to compare a module's output, a gradient or the effect of a training step.
        tolerance: The allowed error, relative to the largest magnitude in each expected tensor.
    """

    solution: Answer
    create_arguments: Callable[[int], Sequence[Any]]
    mistakes: Mapping[str, Answer] = field(default_factory=dict)
    evaluate: Callable[..., Any] = _call_answer
    tolerance: float = 1e-3

    def find_error(self, answer: Answer, seed: int = 0) -> str | None:
        """Test an answer. The caller's random state and gradient mode are left as they were.

        Args:
            answer: The function or class to test.
            seed: Selects the test cases.

        Returns:
            A hint that does not reveal the expected values, or None if the answer is correct.
        """
        actual = self._run_cases(answer, seed)
        difference = self._compare_cases(actual, self._run_cases(self.solution, seed))
        if difference is None:
            return None
        for hint, mistake in self.mistakes.items():
            if not self._compare_cases(actual, self._run_cases(mistake, seed)):
                return f"Nearly. {hint}"
        return f"Not yet. {difference}"

    def _run_cases(self, answer: Answer, seed: int) -> list[Any]:
        results = []
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            for index in range(CASE_COUNT):
                # Each answer gets new arguments, so it may modify them in place.
                torch.default_generator.manual_seed(seed * CASE_COUNT + index)
                results.append(self.evaluate(answer, *self.create_arguments(index)))
        return results

    def _compare_cases(self, actual: list[Any], expected: list[Any]) -> str | None:
        return _describe_difference(actual, expected, self.tolerance)


def _describe_difference(actual: Any, expected: Any, tolerance: float) -> str | None:
    """Say how two results differ, without quoting `expected`. None means that they agree."""
    if actual is None and expected is not None:
        return "The function returns None: is a `return` missing?"
    if isinstance(expected, tuple | list):
        is_sequence = isinstance(actual, tuple | list) or getattr(actual, "ndim", 0) > 0
        if not is_sequence or len(actual) != len(expected):
            return "The function returns the wrong number of values."
        differences = map(_describe_difference, actual, expected, [tolerance] * len(expected))
        return next(filter(None, differences), None)
    try:
        actual = _convert_to_array(actual)
    except (TypeError, ValueError, RuntimeError):
        return f"The result should be a number or a tensor, not a {type(actual).__name__}."
    return _compare_arrays(actual, _convert_to_array(expected), tolerance)


def _compare_arrays(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> str | None:
    if actual.squeeze().shape != expected.squeeze().shape:
        if expected.size == 1:
            return f"The result should be one number, but has shape {actual.shape}."
        return f"The result has shape {actual.shape}, which is not the shape that the task states."
    actual, expected = actual.squeeze(), expected.squeeze()
    magnitude = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if np.allclose(actual, expected, 0, tolerance * magnitude or 1e-6, equal_nan=True):
        return None
    if not np.isfinite(actual).all():
        return "The result contains NaN or infinity. Can a denominator be zero?"
    return "The result has the right shape but other values. Compare each term with the equation."


def _convert_to_array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        return value.detach().cpu().double().numpy()
    if isinstance(value, tuple | list):
        return np.array([_convert_to_array(element) for element in value])
    return np.asarray(value, dtype=np.float64)
