"""How the kernel models of format 1 files become today's."""

from kfin.rkhs.conditioning import format1 as conditioning

UPGRADES = {**conditioning.UPGRADES}
