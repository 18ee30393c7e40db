"""Invents one window of testimony for a large cluster. The daemon's own code chooses what each node exports.

Each node makes 6,000 calls a second, as 3,500 Gets do. About 1 % of calls are slow, and nodes differ in that.
One node in 50 holds hot keys: it gets 20 times the calls, and is slow half as often again. In each window there are
bursts: some nodes pause once for 30 ms, some find all their peers slow, and some find one peer slow for a moment.
"""

import math
import random

from kvwatch.base.stamps import SECOND_US
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.metrics.testimony import STEP_S, WINDOW_S, Calls, add_testimony
from support.synthetic import address, pod

_BURSTS_PER_NODE = 0.02  # of each of the three kinds, in one window


class SimulatedNodes:
    """Node 0 and every 50th after it are hot."""

    def __init__(self, nodes, calls_per_s=6000, seed=0):
        self.nodes, self._random = nodes, random.Random(seed)
        weights = [20 if node % 50 == 0 else 1 for node in range(nodes)]
        self._calls = [calls_per_s * WINDOW_S * weight / sum(weights) for weight in weights]
        self._slow_shares = [0.01 * self._random.lognormvariate(0, 0.15) * (1.5 if each > 1 else 1) for each in weights]

    def window(self, faulty=None, faulty_share=0.05):
        """Readings by node. The `faulty` node makes a further share of the calls to it just slow."""
        paused, troubled, unlucky = (self._some_nodes() for _ in range(3))
        by_node = {}
        for witness in range(self.nodes):
            by_peer = {}
            burst_at = self._random.randrange(self.nodes) if witness in unlucky else None
            for peer in range(self.nodes):
                if peer != witness:
                    share = self._slow_shares[peer] * (5 if witness in troubled else 1)
                    calls = by_peer[address(peer)] = self._calls_with(self._calls[peer], share)
                    self._spread(calls, 1, calls.count * faulty_share if peer == faulty else 0)
                    held_up = self._poisson(calls.count * 0.03 / WINDOW_S) if peer in paused else 0
                    held_up += min(30, calls.count // 2) if peer == burst_at else 0
                    if held_up:
                        calls.add_suspicion(4, peer % WINDOW_S * SECOND_US, held_up)
            readings = by_node[f"node-{witness}"] = Readings()
            add_testimony(readings, address(witness), by_peer)
            readings.add(catalogue.BUILD_INFO, 1, "0", "simulated")
            readings.add(catalogue.WORKER_INFO, 1, address(witness), pod(witness))
            own = address(witness), pod(witness)
            readings.add(catalogue.MISSED_HEARTBEATS, self._random.random(), *own)
            readings.add(catalogue.WORKER_STOPPED, 0, *own)
            readings.add(catalogue.WORKER_PAUSED, 0.04 if witness in paused else 0.01, *own, "all")
        return by_node

    def _calls_with(self, mean, slow_share):
        """A tenth of the slow calls reach level 4, and a tenth of those level 16."""
        calls = Calls()
        for second in range(0, WINDOW_S, STEP_S):
            calls.add_calls(second * SECOND_US, max(1, round(mean * STEP_S / WINDOW_S)))
        for level, part in ((1, 0.9), (4, 0.09), (16, 0.01)):
            self._spread(calls, level, mean * slow_share * part)
        return calls

    def _spread(self, calls, level, mean):
        """Slow calls at random moments of the window."""
        if mean > 20:
            for second in range(0, WINDOW_S, STEP_S):
                if slow := self._poisson(mean * STEP_S / WINDOW_S):
                    calls.add_suspicion(level, second * SECOND_US, slow)
        else:
            for _ in range(self._poisson(mean)):
                calls.add_suspicion(level, self._random.randrange(WINDOW_S) * SECOND_US)

    def _some_nodes(self):
        return set(self._random.sample(range(self.nodes), math.ceil(self.nodes * _BURSTS_PER_NODE)))

    def _poisson(self, mean):
        if mean > 30:
            return max(0, round(self._random.gauss(mean, math.sqrt(mean))))
        count, rest = 0, mean - self._random.expovariate(1)
        while rest > 0:
            count, rest = count + 1, rest - self._random.expovariate(1)
        return count
