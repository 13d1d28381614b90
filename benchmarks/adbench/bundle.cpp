// Bundle adjustment, as in Srajer, Kukelova and Fitzgibbon, Optim. Methods Softw. 33, 889 (2018).
// The objective is the sum of squares of that paper's residuals:
//
//   w (project(camera, point) - feature),   1 - w^2
//
// A camera is a rotation vector, a centre, a focal length, a principal point and two distortions.
namespace bundle {

constexpr int camera_size = 11;

static double dot(const double* a, const double* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

static void cross(const double* a, const double* b, double* out) {
    out[0] = a[1] * b[2] - a[2] * b[1];
    out[1] = a[2] * b[0] - a[0] * b[2];
    out[2] = a[0] * b[1] - a[1] * b[0];
}

// Rodrigues's formula, to first order where the axis is undefined.
static void rotate(const double* rotation, const double* v, double* out) {
    const double squared_angle = dot(rotation, rotation);
    double normal[3];
    if (squared_angle == 0.0) {
        cross(rotation, v, normal);
        for (int i = 0; i < 3; ++i) out[i] = v[i] + normal[i];
        return;
    }
    const double angle = __builtin_sqrt(squared_angle), inverse = 1.0 / angle;
    const double cosine = __builtin_cos(angle), sine = __builtin_sin(angle);
    double axis[3];
    for (int i = 0; i < 3; ++i) axis[i] = rotation[i] * inverse;
    cross(axis, v, normal);
    const double along = dot(axis, v) * (1.0 - cosine);
    for (int i = 0; i < 3; ++i) out[i] = v[i] * cosine + normal[i] * sine + axis[i] * along;
}

static void project(const double* camera, const double* point, double* pixel) {
    double relative[3], turned[3];
    for (int i = 0; i < 3; ++i) relative[i] = point[i] - camera[3 + i];
    rotate(camera, relative, turned);
    const double u = turned[0] / turned[2], v = turned[1] / turned[2], r2 = u * u + v * v;
    const double scale = camera[6] * (1.0 + camera[9] * r2 + camera[10] * r2 * r2);
    pixel[0] = u * scale + camera[7];
    pixel[1] = v * scale + camera[8];
}

// x holds the cameras, the points and the weights, and data the features. After its three counts,
// sizes holds the camera and the point of each observation.
static double objective(const double* __restrict x, const double* __restrict data, const int* __restrict sizes) {
    const int observations = sizes[2];
    const double *points = x + camera_size * sizes[0], *weights = points + 3 * sizes[1];
    const int* pairs = sizes + 3;
    double sum = 0.0;
    for (int i = 0; i < observations; ++i) {
        double pixel[2];
        project(x + camera_size * pairs[2 * i], points + 3 * pairs[2 * i + 1], pixel);
        const double w = weights[i], slack = 1.0 - w * w;
        const double du = w * (pixel[0] - data[2 * i]), dv = w * (pixel[1] - data[2 * i + 1]);
        sum += du * du + dv * dv + slack * slack;
    }
    return sum;
}

}  // namespace bundle
