"""The emergency stop: `interlock hold`, `lift` and `holds`."""

import click

from ...core.calls.holds import WriteHold
from ...core.principal import HOLD, Principal
from .loading import load_stored
from .options import agent_argument, anyone, json_option, staff
from .terminal import print_command, print_json, print_table, say, when


@click.command()
@agent_argument
@click.argument("tool", required=False)
@click.option("--all-writes", is_flag=True, help="Hold every write, in place of one TOOL.")
@click.option("--reason", default="", help="Why. It goes in the journal.")
@staff
@json_option
def hold(spec: str, tool: str | None, all_writes: bool, reason: str, who: Principal, as_json: bool) -> None:
    """Stop every worker from sending a write.

    The calls wait until the hold is lifted. It takes --scope hold. With --tenant it binds that tenant's runs, and
    without it everyone's.
    """
    if (tool is None) != all_writes:
        raise click.UsageError("Name one TOOL to hold, or else give --all-writes.")
    placed = load_stored(spec).hold(tool, by=_checked(who), reason=reason)
    if as_json:
        print_json(vars(placed))
        return
    say(f"Held: {_what(placed)}. A write that is already on its way is not recalled.")
    say("To lift the hold:")
    tenant = ["--tenant", who.tenant] if who.tenant else []
    print_command(["lift", spec, placed.id], ["--as", who.id, "--scope", HOLD, *tenant])


@click.command()
@agent_argument
@click.argument("hold_id", metavar="HOLD")
@staff
@json_option
def lift(spec: str, hold_id: str, who: Principal, as_json: bool) -> None:
    """Lift a hold.

    It takes --scope hold. This command sends nothing: the calls go on when a worker next recovers.
    """
    agent = load_stored(spec)
    lifted = agent.lift(hold_id, _checked(who))
    if as_json:
        print_json(vars(lifted))
        return
    say(f"Lifted by {lifted.lifted_by}: the hold on {_what(lifted)}.")
    for each in agent.holds(who):
        say(f"Still held: {_what(each)} ({each.id}).")
    say("A running worker now sends the calls that are free. With none running:")
    print_command(["recover", spec])


@click.command()
@agent_argument
@click.option("--lifted", is_flag=True, help="List the holds that have been lifted too.")
@anyone
@json_option
def holds(spec: str, lifted: bool, who: Principal | None, as_json: bool) -> None:
    """List the holds in force, oldest first."""
    found = load_stored(spec).holds(who, lifted=lifted)
    if as_json:
        print_json([vars(each) for each in found])
    elif found:
        print_table([_row(each, lifted) for each in found])
    else:
        say("No write is on hold.")


def _checked(who: Principal) -> Principal:
    if HOLD not in who.scopes:
        raise click.UsageError(f"Only someone with the {HOLD} scope may do this. Add --scope {HOLD}.")
    return who


def _what(hold: WriteHold) -> str:
    return f"{hold.tool or 'all writes'}, for {f'the tenant {hold.tenant}' if hold.tenant else 'everyone'}"


def _row(hold: WriteHold, with_lifting: bool) -> dict[str, str]:
    row = {"hold": hold.id, "tool": hold.tool or "(all writes)", "tenant": hold.tenant or "(everyone)"}
    row["placed"] = f"{when(hold.at)} by {hold.by}"
    if with_lifting:
        row["lifted"] = "" if hold.lifted_at is None else f"{when(hold.lifted_at)} by {hold.lifted_by}"
    return {**row, "reason": hold.reason}
