"""What the command says of who was dropped."""

import io

import numpy as np
import pandas as pd

from zamrobust.cli import main


def test_the_dropped_rows_are_listed_under_the_tables_names(capsys, tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    data.assign(y=data.y + 0.1 * data.x).to_csv(tmp_path / "data.csv")
    main(["audit", str(tmp_path / "data.csv"), "y ~ x", "--param", "x", "--targets", "both"])
    assert "\n  significant flip: " in capsys.readouterr().out


def test_states_go_by_their_value_labels(tmp_path, capsys):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    data = data.assign(y=data.y - 0.5 * data.x, state=data.index // 6)
    data.loc[data.state == 3, "y"] += 40 * data.x
    data.to_stata(tmp_path / "data.dta", value_labels={"state": {3: "Ohio"}})
    command = ["audit", str(tmp_path / "data.dta"), "y ~ x", "--param", "x", "--unit", "state"]
    assert main(command) == 0
    assert "1 group (Ohio) does it" in " ".join(capsys.readouterr().out.split())
    assert main([*command, "--list-rows"]) == 0
    lines = pd.read_csv(io.StringIO(capsys.readouterr().out)).query("target == 'sign'")
    assert list(lines.position) == list(range(18, 24)) and set(lines.group_name) == {"Ohio"}
    assert main([*command, "--list-rows", "--format", "latex"]) != 0
