"""The built-in kinds of SPEC. The registry finds every `Source` defined here.

A source only finds files. It imports its backend, and with it torch, inside the function that builds the model, so that
a run that is answered from the cache stays fast.
"""
