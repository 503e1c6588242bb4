"""The contract of a call, and the reading of what users pass. It knows no family of learners."""
