"""`python -m interlock`."""

from .hosts.cli import main

if __name__ == "__main__":
    main(prog_name="interlock")
