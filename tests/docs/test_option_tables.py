import re

import yaml

from nsreport.config.options import ROWS
from scripts.option_tables import PAGE, ROOT, page


def test_the_page_of_options_is_up_to_date():
    assert PAGE.read_text("utf-8") == page(), "Run `python scripts/option_tables.py`, and commit the page."


def test_the_page_names_every_option_and_all_of_the_action():
    action = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
    names = {*(f"--{row.flag}" for row in ROWS.values()), *action["inputs"], *action["outputs"]}
    assert names <= set(re.findall(r"`([\w-]+)", page()))
