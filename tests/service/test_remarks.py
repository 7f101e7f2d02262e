"""A job says why its kernel may be slow."""

from service.cli import main


def test_the_job_and_the_command_line_name_the_stage_and_the_reason(server, capsys):
    command = ["tune", "matvec", "-p", "N=8", "K=24", "--schedule", "naive", "--server", server.url]
    assert main(command) == 0
    assert "y runs scalar: its schedule has no vector loop" in capsys.readouterr().out
    listed = next(server.client.items("jobs"))
    remark = {"stage": "y", "kind": "scalar", "reason": "its schedule has no vector loop", "kernel": None}
    assert listed.remarks is None and remark in server.client.wait(listed).remarks
