"""A SQL store that is signed and encrypted, so that whoever has the database and not the key can neither read nor
change what it holds unnoticed.

Rows keep their tables, and their content is encrypted (`rows`). Each *subject* (a run, a ledger, an owner's memos or a
definition) has a *seal* (`seals`), which holds digests of its rows and changes in the same transaction as they do. The
seals form a sorted list in which each names the next, as DNSSEC's NSEC records do. So the absence of a subject is
proved too, and a ledger that someone removed cannot pass for one that was never written.

The store's own secrets (`secrets`) are kept in it, wrapped by the application's key (`keys`).
"""
