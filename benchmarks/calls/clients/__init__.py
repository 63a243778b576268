"""Each library as its manual shows it, with its clients made once.

A module has a `Client(url)` with those of these methods that the library offers. Each takes a prompt.
`text` and `blocking` give text, `structured` an invoice, `stream` its pieces joined, and `partial` the
last of its snapshots.
"""
