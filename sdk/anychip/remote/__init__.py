"""Reaching another machine over SSH, for any backend."""

from anychip.remote.address import HOST_OPTIONS, HOSTED_OPTIONS, Address
from anychip.remote.channel import Channel
from anychip.remote.connection import Connection
from anychip.remote.releases import Releases

__all__ = ["HOSTED_OPTIONS", "HOST_OPTIONS", "Address", "Channel", "Connection", "Releases"]
