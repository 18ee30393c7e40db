"""What the tests share: sample logs, independent readers of them, and real processes."""
