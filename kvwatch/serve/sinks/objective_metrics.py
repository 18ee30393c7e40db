"""Exports how many requests met and missed each objective of `--slo`."""

from kvwatch.logs.operations import SIDES
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sink import Context, Sink
from kvwatch.stats.objectives import ObjectiveCounts


class ObjectiveSink(Sink):
    """The counts are exact: they do not depend on the bounds of the histograms."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._counts = ObjectiveCounts(context.settings.objectives)
        context.tally.readers.append(lambda tally: self._counts.merge(tally.objectives))

    def add_readings(self, readings: Readings) -> None:
        self.context.tally.pass_on()
        found = {(each.objective, each.side): each for each in self._counts.attainments()}
        for objective in self.context.settings.objectives:
            readings.add(catalogue.SLO_BUDGET, float(objective.budget), objective.name)
            for side in SIDES:
                counts = found.get((objective, side))
                requests, missed = (counts.requests, counts.missed) if counts else (0, 0)
                results = {"good": requests - missed, "bad": missed}
                readings.add_each(catalogue.SLO_REQUESTS, results, side, objective.op, objective.name)
