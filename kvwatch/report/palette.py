"""One colour for each phase, on every page and dashboard.

The hue says where (client, link, entry worker, master, data worker) and starts from the Okabe-Ito set, which
stays apart under colour blindness; the shade says what. Red is kept for failures. Pages also hatch the
remainder phases and always print a phase's name, so colour never carries a meaning alone.
"""

from typing import Final

from kvwatch.diagnose import phases

PHASE_COLOURS: Final = {
    phases.CLIENT_PROCESS: "#a8508a",
    phases.CLIENT_QUEUE: "#e6b3d2",
    phases.REQUEST_DELAY: "#56b4e9",
    phases.RESPONSE_DELAY: "#b5e0f7",
    phases.ENTRY_RPC: "#2a92c9",
    phases.ENTRY_NETWORK: "#84d2f0",
    phases.ENTRY_QUEUE: "#aeb4ee",
    phases.ENTRY_POOL_WAIT: "#25276e",
    phases.ENTRY_KEY_WAIT: "#d5d9e2",
    phases.ENTRY_L2: "#5a6a8c",
    phases.ENTRY_URMA: "#0b4f7c",
    phases.ENTRY_CREATE: "#7f7fdc",
    phases.ENTRY_PROCESS: "#4353b8",
    phases.META_RPC: "#e69f00",
    phases.META_NETWORK: "#f6d365",
    phases.META_QUEUE: "#c47a10",
    phases.META_PROCESS: "#7d4a08",
    phases.META_NOTIFY: "#cdb98a",
    phases.DATA_RPC: "#1fae84",
    phases.DATA_NETWORK: "#9fe0c6",
    phases.DATA_QUEUE: "#5fbf9f",
    phases.DATA_PROCESS: "#00785a",
    phases.DATA_URMA: "#08432f",
    phases.UNOBSERVED: "#9aa1ad",
    "meta": "#e69f00",
    "data": "#009e73",
}
