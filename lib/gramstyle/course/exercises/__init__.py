"""Checks for the notebooks' coding exercises."""

from gramstyle.course.exercises import chiu, kim
from gramstyle.course.exercises.checker import Answer
from gramstyle.errors import require_choice

EXERCISES = kim.EXERCISES | chiu.EXERCISES


def check(answer: Answer, seed: int = 0) -> None:
    """Compare an answer with the reference on random inputs, and print "Correct." if they agree.

    Args:
        answer: The function or class. Its name selects the exercise.
        seed: Selects the inputs. Hidden tests use other seeds than the visible test.

    Raises:
        AssertionError: The answer is wrong. The message has a hint, and never the expected value.
        InputError: No exercise has the answer's name.
    """
    require_choice("exercise", answer.__name__, EXERCISES)
    if hint := EXERCISES[answer.__name__].find_error(answer, seed):
        raise AssertionError(hint)
    print("Correct.")
