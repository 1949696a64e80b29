from .bgmnet import BGMNet as BGMNet
from .lesion_vit import LesionViT as LesionViT
from .r2attunet import R2AttUNet as R2AttUNet
from .resunet import ResUNet as ResUNet
from .sbe_fcos import SBEFCOS as SBEFCOS
from .se_unet import SEUNet as SEUNet
from .skunet import SKUNet as SKUNet
