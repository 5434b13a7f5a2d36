"""Adding, listing and deprecating app versions."""

from fastapi import APIRouter

router = APIRouter()
