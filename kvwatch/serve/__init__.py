"""The long-running commands' shell: settings, HTTP, the sinks that requests go to, and the node's daemon."""
