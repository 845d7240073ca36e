"""The comparisons of notebooks 07 to 10, and the command that records their slow results.

Nothing here imports Jupyter, so `python -m gramstyle.course.experiments` runs on a GPU server.
"""
