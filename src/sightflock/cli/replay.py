"""`sightflock replay`."""

from sightflock.bags.bag import open_bags
from sightflock.bags.replay import replay_bags
from sightflock.policy.loading import load_policy_file
from sightflock.report.learning import format_replay_csv, render_replay_page, summarize_replay
from sightflock.report.results import REPORT_NAME
from sightflock.requests import ReplayRequest
from sightflock.settings import load_settings
from sightflock.utils.files import write_atomically
from sightflock.utils.resuming import open_run_directory


def run(request: ReplayRequest) -> None:
    settings = load_settings(request.config, request.overrides)
    file = load_policy_file(request.policy)
    result = replay_bags(open_bags(request.paths), file, settings, request.drone)
    table = format_replay_csv(result)
    with open_run_directory(request.output_directory, "replay", table, ()) as output:
        write_atomically(output.path / "commands.csv", table)
        write_atomically(output.path / REPORT_NAME, render_replay_page(request.policy, result))
    print(*summarize_replay(result), f"report: {output.path.absolute() / REPORT_NAME}", sep="\n")
