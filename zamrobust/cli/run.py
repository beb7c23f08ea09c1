"""`zamrobust run`: run a script, and audit every fit that it makes."""

from argparse import Namespace

from zamrobust._util.progress import progress
from zamrobust.api.recording import Recorder
from zamrobust.cli.audit_request import AuditRequest, in_command_terms
from zamrobust.cli.console import Status, note
from zamrobust.cli.script_runner import run_script
from zamrobust.errors import InputError


def run(args: Namespace) -> Status:
    if not args.script.is_file():
        raise InputError(f"There is no file {args.script}.")
    if args.script.suffix.lower() in (".ipynb", ".r", ".do"):
        raise InputError(f"{args.script} is no Python script. In a notebook, use zr.record().")
    request = AuditRequest(args, source=args.script)
    bar = progress(f"Running {args.script.name}", unit="fits")
    with bar, Recorder(on_fit=bar.update).recording() as fits:
        failure = run_script(args.script, args.script_arguments)
    if failure is not None:
        fits.notes.append(f"The script failed, so any later fits are missing: {failure}")
    with in_command_terms():
        table = request.answer_recording(fits)
    if failure is not None:
        note(f"error: {args.script} failed: {failure}")
        return Status.SCRIPT_FAILED
    if not fits:
        raise InputError(
            f"{args.script} made no fit with statsmodels, linearmodels, pyfixest or zamrobust. "
            "Fits in other processes are not seen."
        )
    if not table and not table.skipped:
        raise InputError("No fit has a matching parameter. Without --param, each audit names one.")
    return Status.OK
