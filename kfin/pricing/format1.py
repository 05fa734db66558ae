"""Pricing models that were saved in format 1."""

from kfin.pricing.reverse.format1 import UPGRADES as REVERSE_UPGRADES

UPGRADES = {**REVERSE_UPGRADES}
