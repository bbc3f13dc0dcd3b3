"""A crashing job, in its own module so that spawned workers can import it."""

import os


def crash_while_tokens_remain(job):
    number, token_directory = job
    if number == 2 and (token := next(token_directory.iterdir(), None)):
        token.unlink()
        os._exit(9)
    return number**2
