"""Reading a run's journal, for what `Run` has no field for."""


def events_of(run, kind):
    """The run's events that are stored under one name, such as "call_finished"."""
    return [event for event in run.events if event.stored_as == kind]


def recorded(run):
    """The latest value that the run's nodes kept under each name."""
    return {event.name: event.value for event in events_of(run, "recorded")}
