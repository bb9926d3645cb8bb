"""Diagnose a running stack: which layer queues, why, and who holds the connections. It only reads."""

from pgweir.doctor.doctor import Doctor
from pgweir.doctor.records import Diagnosis

__all__ = ["Diagnosis", "Doctor"]
