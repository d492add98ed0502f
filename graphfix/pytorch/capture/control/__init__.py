"""Python's branches and loops, which no tracer records, as `If` and `Loop`.

A trace takes one side of each branch, and marks where that side starts and ends. Further traces give the
other sides, which are grafted onto the first. So branches add up, where whole paths would multiply.
"""
