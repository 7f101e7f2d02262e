"""The search: asked for schedules, and told what they cost. It has no clock, process or database."""

from tuner.search.explorer import Guidance, Proposal, Search

__all__ = ["Guidance", "Proposal", "Search"]
