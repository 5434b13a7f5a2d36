"""Uploading and downloading files."""

from fastapi import APIRouter

router = APIRouter()
