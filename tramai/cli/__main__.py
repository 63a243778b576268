"""The command as a process."""

import os
import sys

from tramai.cli.arguments import parse
from tramai.cli.commands import execute
from tramai.cli.report import Exit


def main() -> int:
    arguments = parse(sys.argv[1:])
    sys.path.insert(0, os.getcwd())
    # Only the result reaches stdout. What stages print, or their child processes, goes to stderr.
    result = os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    code = Exit.COMPLETED
    try:
        with open(result, "wb") as output:

            def write(text: str) -> None:
                output.write(text.encode(errors="replace"))
                output.flush()

            code, text = execute(arguments, write)
            write(text)
    except BrokenPipeError:  # as after `| head`
        pass
    except OSError as error:
        print(f"tramai: Cannot write the result: {error.strerror}.", file=sys.stderr)
        return Exit.STORE
    return code


if __name__ == "__main__":
    sys.exit(main())
