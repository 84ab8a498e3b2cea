"""The model of Volcano's scheduler. Each of its rules is written once, here."""
