"""Checking a signed store or its export with the public key alone, and listing the writes that it records."""

from .auditing import audit, signed_head
from .report import Erasure, Report
from .writes import Approver, Write, as_csv

__all__ = ["Approver", "Erasure", "Report", "Write", "as_csv", "audit", "signed_head"]
