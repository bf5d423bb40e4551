from functools import partial

from kornia import color, enhance, filters, losses, metrics
from kornia.geometry import conversions as c
from kornia.geometry import liegroup, linalg

from sweep_terms import *

VECTOR, LOGITS, MASK = ANGLE(1, 3), REAL(1, 1, 2, 2), BINARY(1, 1, 2, 2)
MAP = Space(domain="simplex", shape=(1, 1, 1, 4))
LINES = {
    "rgb_to_hsv": line(color.rgb_to_hsv, x=RGB),
    "rgb_to_hls": line(color.rgb_to_hls, x=RGB),
    "rgb_to_lab": line(color.rgb_to_lab, x=RGB),
    "rgb_to_luv": line(color.rgb_to_luv, x=RGB),
    "rgb_to_linear_rgb": line(color.rgb_to_linear_rgb, x=RGB),
    "linear_rgb_to_rgb": line(color.linear_rgb_to_rgb, x=RGB),
    "adjust_gamma": line(partial(enhance.adjust_gamma, gamma=0.5), x=RGB),
    "adjust_saturation": line(partial(enhance.adjust_saturation, factor=1.5), x=RGB),
    "normalize_min_max": line(enhance.normalize_min_max, x=RGB),
    "zca_whiten": line(enhance.zca_whiten, x=SMALL(4, 2)),
    "sobel": line(filters.sobel, x=GREY),
    "axis_angle_to_rotation_matrix": line(c.axis_angle_to_rotation_matrix, x=VECTOR),
    "axis_angle_to_quaternion": line(c.axis_angle_to_quaternion, x=VECTOR),
    "rotation_matrix_to_quaternion": line(c.rotation_matrix_to_quaternion, x=ROTATION),
    "rotation_matrix_to_axis_angle": line(c.rotation_matrix_to_axis_angle, x=ROTATION),
    "quaternion_to_axis_angle": line(c.quaternion_to_axis_angle, x=QUATERNION),
    "quaternion_to_rotation_matrix": line(c.quaternion_to_rotation_matrix, x=QUATERNION),
    "quaternion_exp_to_log": line(c.quaternion_exp_to_log, x=QUATERNION),
    "quaternion_log_to_exp": line(c.quaternion_log_to_exp, x=VECTOR),
    "euler_from_quaternion": line(lambda x: c.euler_from_quaternion(*x.unbind(-1))[1], x=QUATERNION),
    "cart2pol": line(lambda x, y: sum(c.cart2pol(x, y)), x=REAL, y=REAL),
    "convert_points_from_homogeneous": line(c.convert_points_from_homogeneous, x=REAL(1, 3)),
    "So3.exp": line(lambda x: liegroup.So3.exp(x).matrix(), x=VECTOR),
    "So3.log": line(lambda x: liegroup.So3.from_matrix(x).log(), x=ROTATION),
    "Se3.exp": line(lambda x: liegroup.Se3.exp(x).matrix(), x=ANGLE(1, 6)),
    "Se2.exp": line(lambda x: liegroup.Se2.exp(x).matrix(), x=VECTOR),
    "euclidean_distance": line(linalg.euclidean_distance, x=REAL(1, 3), y=REAL(1, 3)),
    "binary_focal_loss_with_logits": line(losses.binary_focal_loss_with_logits, x=LOGITS, target=MASK),
    "kl_div_loss_2d": line(losses.kl_div_loss_2d, x=MAP, target=MAP),
    "js_div_loss_2d": line(losses.js_div_loss_2d, x=MAP, target=MAP),
    "charbonnier_loss": line(losses.charbonnier_loss, x=RGB, target=RGB),
    "ssim_loss": line(partial(losses.ssim_loss, window_size=3), x=GREY, target=GREY),
    "mean_iou_bbox": value(metrics.mean_iou_bbox, x=BOXES, y=BOXES),
}
