"""`python -m nsreport`."""

from nsreport.cli import main

if __name__ == "__main__":
    main(prog_name="nsreport")
