"""The only code that is written for the compiler. Each module hides a trick behind a plain signature."""
