"""Every kind of file that a stage writes, declared once.

Publishing, sidecars, completeness, ``.bidsignore``, tidying and the workflows' ports all follow from
:data:`PRODUCTS`. A file without a record is never published.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from adflow.bids import names
from adflow.bids.names import TISSUES, Unit

IMAGES, CLASSIFICATION = "images", "classification"
NORMS = "norms"
ATLASES = "atlases"
CHANGE = "change"
"""Names of stages."""

_SPACE = "{space}"
_STRIPPED = {"SkullStripped": True}
_TEMPLATE_URL = "https://www.bic.mni.mcgill.ca/ServicesAtlases/ICBM152NLin2009"
_TISSUE_NAMES = dict(zip(TISSUES, ("grey matter", "white matter", "cerebrospinal fluid"), strict=True))
_NATIVE, _TEMPLATE, _LINEAR, _REGIONS = (
    f"adflow.anatomy.maps:{function}"
    for function in ("native_maps", "template_maps", "mtl_slices_and_affine", "regional_measures")
)


@dataclass(frozen=True)
class Product:
    suffix: str
    """What follows the scan's or person's name. ``{space}`` is the engine's space, and ``*`` any text."""
    description: str = ""
    """For its sidecar. A file without one has no sidecar of its own."""
    made_by: str = ""
    """In the images stage, the function that writes it, as ``module:name``."""
    stage: str = IMAGES
    sidecar: Mapping[str, Any] = field(default_factory=dict)
    stored_as: Literal["uint8", "int16"] | None = None
    """The type that an image of fractions or intensities is scaled to."""
    port: str = ""
    """Its name among the outputs of ``init_apply_wf`` and ``init_anatomical_wf``."""
    shows_no_anatomy: bool = False
    """Only such a file is published from a mask that may include the face."""
    in_bids: bool = True
    """False if the BIDS validator must be told to ignore it."""
    ends_stage: bool = False
    """Whether it is the table that appears last. Its sidecar records what made the stage's results."""
    optional: bool = False
    outlasts_stage: bool = False
    """Whether the file is kept when its stage runs again, as an earlier run's atlas is."""
    since: int = 0
    """The first method revision of its stage that wrote it."""

    def in_space(self, space: str) -> str:
        return self.suffix.replace(_SPACE, space)

    @property
    def pattern(self) -> str:
        return self.in_space("*")


def _tissue_maps(tissue: str) -> tuple[Product, ...]:
    fraction, port = f"The fraction of {_TISSUE_NAMES[tissue]} in each voxel", tissue.lower()
    return (
        Product(names.tissue_map(tissue), f"{fraction}.", _NATIVE, stored_as="uint8", port=port),
        Product(
            names.tissue_map(tissue, _SPACE),
            f"{fraction}, warped to the template.",
            _TEMPLATE,
            stored_as="uint8",
            port=f"template_{port}",
        ),
        Product(
            names.tissue_map(tissue, _SPACE, modulated=True),
            f"{fraction}, warped and multiplied by the Jacobian determinant so that volume is conserved. "
            "Unlike those of other probseg files, its values can exceed 1.",
            _TEMPLATE,
            stored_as="int16",
            port=f"modulated_{port}",
        ),
    )


PRODUCTS = (
    Product(
        names.PREPROC_T1W,
        "The bias-corrected brain.",
        _NATIVE,
        sidecar=_STRIPPED,
        stored_as="int16",
        port="preproc_t1w",
    ),
    Product(names.BRAIN_MASK, "The brain mask.", _NATIVE, sidecar={"Type": "Brain"}, port="mask"),
    Product(names.TISSUE_LABELS, "The largest tissue fraction in each voxel: 1 GM, 2 WM, 3 CSF.", _NATIVE),
    Product(
        names.LESIONS,
        "Dark lesions of the white matter. The tissue maps count them as WM.",
        _NATIVE,
        sidecar={"Type": "Lesion"},
        port="lesions",
        since=2,
    ),
    *(product for tissue in TISSUES for product in _tissue_maps(tissue)),
    Product(
        names.AFFINE_T1W,
        f"The brain after a 12-parameter affine fit to {names.MNI}.",
        _LINEAR,
        sidecar=_STRIPPED,
        stored_as="int16",
        port="affine_t1w",
    ),
    Product(
        names.MTL_SLICES,
        f"Thirty coronal slices through the medial temporal lobe after a rigid fit to {names.MNI}, "
        "each scaled from 0 to 1.",
        _LINEAR,
        sidecar=_STRIPPED,
        stored_as="int16",
        port="mtl_slices",
    ),
    Product(
        names.in_space(_SPACE, names.PREPROC_T1W),
        "The brain, warped to the template.",
        _TEMPLATE,
        sidecar=_STRIPPED,
        stored_as="int16",
        port="template_t1w",
    ),
    Product(
        names.transform("T1w", _SPACE),
        "ITK transform that moves a native image to the template.",
        _TEMPLATE,
        port="native_to_template",
        in_bids=False,
    ),
    Product(
        names.transform(_SPACE, "T1w"),
        "ITK transform that moves a template image to the scan.",
        _TEMPLATE,
        port="template_to_native",
        in_bids=False,
    ),
    Product(
        names.REGIONS,
        "CerebrA regions, refined with the tissue maps and a network. The table gives their volumes.",
        _REGIONS,
        port="regions",
    ),
    Product(
        names.THICKNESS_MAP,
        "The thickness of the cortex around each of its voxels, and 0 elsewhere.",
        _REGIONS,
        sidecar={"Units": "mm"},
        stored_as="uint8",
        in_bids=False,
        optional=True,
    ),
    Product(names.REGION_VOLUMES, made_by=_REGIONS, port="volumes", shows_no_anatomy=True),
    Product(names.RIM_SLICES, made_by="adflow.reports.scan.rim:rim_picture", in_bids=False, optional=True),
    Product(
        names.BORDER_DOTS, made_by="adflow.reports.scan.cortex:border_dots", in_bids=False, optional=True
    ),
    Product(
        names.QC,
        "The quality verdict, the measures behind it, and tissue volumes.",
        "adflow.anatomy.quality.table:quality_control",
        port="qc",
        shows_no_anatomy=True,
        in_bids=False,
        ends_stage=True,
    ),
    Product(
        names.NORMS,
        "Z-scores and percentiles among healthy people of the same age, sex and head size.",
        stage=NORMS,
        shows_no_anatomy=True,
        in_bids=False,
        ends_stage=True,
    ),
    Product(names.CENTILES, stage=NORMS, shows_no_anatomy=True, in_bids=False),
    Product(
        names.PREDICTIONS,
        "Class probabilities, a row for each model. They are for research, and are not a diagnosis.",
        stage=CLASSIFICATION,
        shows_no_anatomy=True,
        in_bids=False,
        ends_stage=True,
    ),
    Product(
        "desc-*_dseg.nii.gz",
        "An atlas of the user's, inside the brain mask. The table gives its names and volumes.",
        stage=ATLASES,
        optional=True,
        outlasts_stage=True,
    ),
    Product("desc-*_dseg.tsv", stage=ATLASES, optional=True, outlasts_stage=True),
    Product(
        names.ATLASES,
        "The atlases of the latest run.",
        stage=ATLASES,
        shows_no_anatomy=True,
        in_bids=False,
        ends_stage=True,
    ),
    Product("space-*_saliency.nii.gz", stage=CLASSIFICATION, in_bids=False, optional=True),
    Product(
        names.CHANGE,
        "Volumes from registering a person's scans to each other, and their change from the first scan.",
        stage=CHANGE,
        in_bids=False,
        ends_stage=True,
    ),
    *(
        Product(
            names.change_map(_SPACE, kind),
            f"The local change in volume, in percent {span}. It is 0 outside the brain.",
            stage=CHANGE,
            in_bids=False,
            optional=True,
        )
        for kind, span in (("total", "from the first session to the last"), ("annual", "a year"))
    ),
)


def product_of(suffix: str) -> Product:
    """The record of a file. Of several that fit, the most exact one."""
    found = [product for product in PRODUCTS if fnmatchcase(suffix, product.pattern)]
    if not found:
        raise LookupError(f"{suffix} has no record in PRODUCTS")
    return max(found, key=lambda product: len(product.pattern.replace("*", "")))


def port_of(suffix: str) -> str:
    """The name under which workflows pass an image on. One that adflow does not make is named as its file."""
    ports = (product.port for product in PRODUCTS if product.port and fnmatchcase(suffix, product.pattern))
    return next(ports, suffix.split(".")[0].replace("-", "_"))


def template_reference(space: str) -> dict[str, str]:
    """The sidecar's field that names the template of a space. BIDS knows SPM's by the name of its space."""
    return {"SpatialReference": _TEMPLATE_URL} if space.startswith("MNI") else {}


def stage_tables() -> dict[str, str]:
    """The suffix of each stage's last table, by the stage's name."""
    return {product.stage: product.suffix for product in PRODUCTS if product.ends_stage}


def belongs_to(unit: Unit, file_name: str) -> bool:
    """Whether this is one of the unit's products or sidecars: ``sub-01_run-2``'s are not ``sub-01``'s."""
    start = f"{unit.name}_"
    stem = file_name.removeprefix(start).split(".")[0]
    return file_name.startswith(start) and any(fnmatchcase(stem, p.pattern.split(".")[0]) for p in PRODUCTS)


def ignored_patterns() -> list[str]:
    """The lines of ``.bidsignore``."""
    words = (product.suffix.split(".")[0].split("_")[-1] for product in PRODUCTS if not product.in_bids)
    return [
        *dict.fromkeys(f"*_{word}.*" for word in words),
        "*.html",
        "group_*",
        "figures",
        names.RATING_FILES,
    ]
