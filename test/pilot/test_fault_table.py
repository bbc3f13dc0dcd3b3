import re
from pathlib import Path

from sightflock.pilot.faults import Fault, FaultCode


def test_every_fault_formats_message_and_hint():
    for code in FaultCode:
        message, hint = str(Fault(code, 1.5)).split(": ", 1)
        assert "{" not in message and hint == code.hint and hint


def test_fault_text_keeps_braces_of_value_and_names_cause():
    cause = Fault(FaultCode.NO_RC_STATUS, "/{drone}/flags")
    text = str(Fault(FaultCode.RC_OVERRIDE, cause=cause))
    assert text.startswith("the safety pilot took over") and "/{drone}/flags" in text


def test_docs_list_every_fault_with_action():
    page = (Path(__file__).parents[2] / "docs" / "safety.md").read_text()
    rows = re.findall(r"^\| ([a-z ]+) \|.*\| (`.*) \|$", page, re.MULTILINE)
    rows = [(action.replace(" ", "_"), names) for action, names in rows]
    documented = {name: action for action, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert documented == {code.name.lower(): code.action.name.lower() for code in FaultCode}
