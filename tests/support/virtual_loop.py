from mesh.testing.simulation.loop import run_virtually

__all__ = ["run_virtually"]
