"""GoogleSQL on tables: parse, check, plan, run.

A tablet server imports only `plan`, `reads` and `workers`. The rest runs in its child processes, which see no more of
the cluster than the pages that they are sent.
"""
