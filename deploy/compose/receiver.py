"""Stands in for a pager: prints each notification that Alertmanager posts. Usage: receiver.py HOST PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Printer(BaseHTTPRequestHandler):
    """Prints each alert of a notification, with its links."""

    def do_POST(self) -> None:
        notification = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(f"To {notification['receiver']}:")
        for alert in notification["alerts"]:
            notes = alert["annotations"]
            print(f"  {alert['status']} {alert['labels']['alertname']}: {notes['summary']}")
            for name in ("dashboard", "incident", "runbook"):
                if url := notes.get(f"{name}_url"):
                    print(f"    {name}: {url}")
        sys.stdout.flush()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *ignored: object) -> None:
        pass


if __name__ == "__main__":
    HTTPServer((sys.argv[1], int(sys.argv[2])), Printer).serve_forever()
