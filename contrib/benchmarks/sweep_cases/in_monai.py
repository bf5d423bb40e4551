from monai import losses
from monai.data import box_utils

from sweep_terms import *

LOGITS, SCORES, MASK = REAL(1, 2, 2, 2), PROBABILITY(1, 2, 2, 2), BINARY(1, 2, 2, 2)
LINES = {
    "DiceLoss": line(losses.DiceLoss(sigmoid=True), x=LOGITS, target=MASK),
    "GeneralizedDiceLoss": line(losses.GeneralizedDiceLoss(softmax=True), x=LOGITS, target=MASK),
    "TverskyLoss": line(losses.TverskyLoss(), x=SCORES, target=MASK),
    "FocalLoss": line(losses.FocalLoss(), x=LOGITS, target=MASK),
    "FocalLoss, softmax": line(losses.FocalLoss(gamma=0.5, use_softmax=True), x=LOGITS, target=MASK),
    "AsymmetricFocalTverskyLoss": line(losses.unified_focal_loss.AsymmetricFocalTverskyLoss(), x=SCORES, target=MASK),
    "ContrastiveLoss": line(losses.ContrastiveLoss(temperature=0.01), x=REAL(2, 3), y=REAL(2, 3)),
    "BarlowTwinsLoss": line(losses.BarlowTwinsLoss(), x=REAL(3, 2), y=REAL(3, 2)),
    "LocalNormalizedCrossCorrelationLoss": line(losses.LocalNormalizedCrossCorrelationLoss(2), x=GREY, target=GREY),
    "GlobalMutualInformationLoss": line(losses.GlobalMutualInformationLoss(), x=GREY, target=GREY),
    "JukeboxLoss": line(losses.JukeboxLoss(2), x=SCORES, target=SCORES),
    "box_pair_giou": line(box_utils.box_pair_giou, x=BOXES, target=BOXES),
}
