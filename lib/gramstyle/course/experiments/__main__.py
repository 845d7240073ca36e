"""`python -m gramstyle.course.experiments OUTPUT_DIRECTORY` computes the recorded results."""

import sys

import cyclopts

from gramstyle.course.experiments.records import write_records
from gramstyle.errors import InputError

if __name__ == "__main__":
    try:
        cyclopts.run(write_records)
    except InputError as error:
        sys.exit(f"error: {error}")
