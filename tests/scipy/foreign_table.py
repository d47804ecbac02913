"""Calls of SciPy's and scikit-learn's own functions. `foreign_calls` explains the names in them."""

#: With SCIPY_ARRAY_API=1 and array_api_dispatch, these are differentiated, eagerly and under jit.
REACHED = """
special.softmax(x)
special.log_softmax(X, axis=1)
special.logsumexp(x)
special.logsumexp(X, axis=0, b=c[:3])
special.logsumexp(s)
special.erf(x)
special.expit(x)
special.logit(x)
special.ndtr(x)
special.gammaln(x)
special.digamma(x)
special.xlogy(c, x)
special.rel_entr(x, c)
special.entr(x)
special.chdtrc(3, x)
stats.zscore(x)
stats.gzscore(x)
stats.zmap(x, c)
stats.gmean(x)
stats.hmean(x)
stats.pmean(x, 3)
stats.gmean(x, weights=c)
stats.gstd(x)
stats.moment(x, 3)
stats.skew(X, axis=0)
stats.kurtosis(x)
stats.variation(x)
stats.sem(x)
stats.describe(x).variance
stats.entropy(x)
stats.entropy(x, c)
stats.differential_entropy(x)
stats.circmean(x)
stats.circvar(x)
stats.circstd(x)
stats.directional_stats(X).mean_direction
stats.kstat(x, 3)
stats.kstatvar(x)
stats.tmean(x, (0.2, 0.8))
stats.tvar(x, (0.2, 0.8))
stats.tmin(x, 0.2)
stats.trim_mean(x, 0.2)
stats.quantile(x, 0.3)
stats.iqr(x)
stats.median_abs_deviation(x)
stats.rankdata(x) * x
stats.mode(x).mode
stats.lmoment(x)
stats.pearsonr(x, c).statistic
stats.pearsonr(x, y).pvalue
stats.spearmanr(x, c).statistic * s
stats.ttest_1samp(x, 0.4).statistic
stats.ttest_1samp(x, 0.4).pvalue
stats.ttest_ind(x, c).statistic
stats.ttest_rel(x, c).statistic
stats.bartlett(x, c).statistic
stats.jarque_bera(x).statistic
stats.skewtest(x).statistic
stats.normaltest(x).statistic
stats.chisquare(x).statistic
stats.combine_pvalues(x).statistic
stats.boxcox_llf(0.5, x)
stats.yeojohnson_llf(0.5, x)
stats.ks_2samp(x, c).statistic * s
fft.fft(x)
fft.irfft(x)
fft.fftn(X)
fft.fftshift(x)
fft.fht(x, 0.1, 0.0)
integrate.trapezoid(x, t)
integrate.cumulative_trapezoid(x, t)
integrate.simpson(x, x=t)
integrate.cumulative_simpson(x, x=t)
integrate.romb(x[:9])
integrate.fixed_quad(np.sin, 0, s)[0]
integrate.tanhsinh(np.sin, 0, s).integral
optimize.rosen(x)
optimize.rosen_der(x)
optimize.newton(np.subtract, 0.5, args=(s,))
optimize.minimize_scalar(np.hypot, args=(s,)).fun
linalg.norm(x)
linalg.block_diag(P, X)
linalg.khatri_rao(P, X)
signal.convolve(x, c)
signal.fftconvolve(x, c)
signal.oaconvolve(x, c[:3])
signal.correlate(x, c)
signal.hilbert(x)
signal.resample(x, 8)
signal.freqz(x, worN=4)[1]
ndimage.center_of_mass(x)[0]
spatial.distance.euclidean(x, c)
spatial.distance.mahalanobis(x[:3], c[:3], P)
spatial.transform.Rotation.from_rotvec(x[:3]).as_matrix()
spatial.transform.Rotation.from_quat(x[:4]).apply(X)
spatial.transform.Rotation.from_euler('xyz', x[:3]).as_rotvec()
cluster.vq.whiten(X)
constants.convert_temperature(x, 'C', 'F')
sparse.eye_array(12, format='csr').multiply(x).sum()
sparse.linalg.expm_multiply(sparse.eye_array(12, format='csc'), x)
metrics.mean_squared_error(x, y, multioutput=raw)
metrics.mean_squared_error(c, x, multioutput=raw)
metrics.mean_absolute_error(c, x, multioutput=raw)
metrics.root_mean_squared_error(c, x, sample_weight=t, multioutput=raw)
metrics.mean_squared_log_error(c, x, multioutput=raw)
metrics.mean_absolute_percentage_error(c, x, multioutput=raw)
metrics.median_absolute_error(c, x, multioutput=raw)
metrics.r2_score(c, x, multioutput=raw)
metrics.explained_variance_score(c, x, multioutput=raw)
metrics.mean_pinball_loss(c, x, multioutput=raw)
metrics.pairwise.cosine_similarity(X)
metrics.pairwise.euclidean_distances(X, P)
metrics.pairwise.manhattan_distances(X, P)
metrics.pairwise.linear_kernel(X, P)
metrics.pairwise.polynomial_kernel(X)
metrics.pairwise.rbf_kernel(X, P)
metrics.pairwise.sigmoid_kernel(X)
metrics.pairwise.chi2_kernel(X, P)
metrics.pairwise.paired_cosine_distances(X[:3], P)
metrics.pairwise_distances(X, P)
preprocessing.normalize(X)
preprocessing.StandardScaler().fit_transform(X)
preprocessing.StandardScaler().fit(c.reshape(4, 3)).transform(X)
preprocessing.MinMaxScaler().fit_transform(X)
preprocessing.MaxAbsScaler().fit_transform(X)
preprocessing.KernelCenterer().fit_transform(P)
preprocessing.PolynomialFeatures().fit_transform(X)
decomposition.PCA(2, svd_solver='full').fit_transform(X)
decomposition.PCA(2, svd_solver='covariance_eigh').fit(X).explained_variance_
linear_model.Ridge(solver='svd').fit(X, y[:4]).predict(P)
linear_model.Ridge(solver='svd').fit(X, c[:4]).coef_
discriminant_analysis.LinearDiscriminantAnalysis().fit(x.reshape(6, 2), labels[:6]).coef_
naive_bayes.GaussianNB().fit(x.reshape(6, 2), labels[:6]).predict_log_proba(X[:, :2])
covariance.empirical_covariance(X)
neighbors.NearestNeighbors(n_neighbors=2).fit(X).kneighbors(P)[0]
""".strip().splitlines()

OTHERS = """
special.polygamma(1, x)
special.zeta(x + 2)
special.comb(x + 5, 2)
special.factorial(x)
special.lambertw(x)
special.boxcox(x, 0.5)
special.multigammaln(x + 2, 2)
stats.linregress(c, x).slope
stats.f_oneway(x, c).statistic
stats.levene(x, c).statistic
stats.boxcox(x, 0.5)
stats.wasserstein_distance(x, c)
stats.energy_distance(x, c)
stats.shapiro(x).statistic
stats.norm.logpdf(x)
stats.norm(s, 2).cdf(c)
stats.norm.fit(x)[1]
stats.gamma.logpdf(x, 2)
stats.weibull_min.pdf(x, 2)
stats.poisson.logpmf(2, x)
stats.multivariate_normal.logpdf(X, cov=P)
stats.dirichlet.logpdf(c / c.sum(), x)
stats.gaussian_kde(x)(c)
stats.Normal(mu=s).pdf(c)
fft.dct(x)
integrate.quad(np.sin, 0, s)[0]
integrate.quad(np.multiply, 0, 1, args=(s,))[0]
integrate.solve_ivp(np.multiply, (0, 1), x, rtol=1e-10).y[:, -1]
integrate.odeint(np.multiply, x, [0, 1], rtol=1e-12, atol=1e-12)
optimize.brentq(np.subtract, 0, 1, args=(s,))
optimize.fsolve(np.subtract, c, args=(x,))
optimize.least_squares(np.subtract, c, args=(x,)).x
optimize.nnls(X, c[:4])[0]
optimize.linear_sum_assignment(P)[1] * s
optimize.isotonic_regression(x).x
linalg.solve(P, x[:3])
linalg.inv(P)
linalg.det(P)
linalg.expm(P)
linalg.sqrtm(P)
linalg.cholesky(P)
linalg.eigh(P)[0]
linalg.svdvals(X)
linalg.lstsq(X, c[:4])[0]
linalg.pinv(X)
linalg.schur(P)[0]
linalg.solve_triangular(P, c[:3])
linalg.toeplitz(x)
linalg.circulant(x)
linalg.hankel(x)
linalg.companion(x)
linalg.blas.ddot(x, c)
signal.convolve2d(X, P)
signal.lfilter(c[:2], [1, 0.5], x)
signal.sosfilt(signal.butter(2, 0.3, output='sos'), x)
signal.savgol_filter(x, 5, 2)
signal.detrend(x)
signal.medfilt(x)
signal.welch(x, nperseg=6)[1]
signal.lombscargle(t, x, c)
ndimage.gaussian_filter(x, 1)
ndimage.uniform_filter(x)
ndimage.zoom(X, 2)
interpolate.CubicSpline(t, x)(c)
interpolate.CubicSpline(t, c)(x)
interpolate.interp1d(t, x)(c)
interpolate.interp1d(t, c)(x)
interpolate.PchipInterpolator(t, x)(c)
interpolate.make_interp_spline(t, x)(c)
interpolate.UnivariateSpline(t, x, s=0)(c)
interpolate.RBFInterpolator(t[:, None], x)(c[:, None])
interpolate.RegularGridInterpolator([t], x)(c)
spatial.distance.cdist(X, P)
spatial.distance.pdist(X)
spatial.distance.cosine(x, c)
spatial.distance.jensenshannon(x, c)
spatial.KDTree(X).query(c[:3])[0]
spatial.ConvexHull(X).volume
spatial.procrustes(X, c.reshape(4, 3))[2]
cluster.hierarchy.linkage(X)
sparse.csr_array(X).toarray()
sparse.coo_array((x, (labels, labels))).toarray()
sparse.diags_array(x).toarray()
sparse.eye_array(12).multiply(x).sum()
sparse.eye_array(12, format='csr').multiply(s).sum()
sparse.kron(sparse.eye_array(2), P).toarray()
sparse.linalg.spsolve(sparse.eye_array(12, format='csc'), x)
sparse.linalg.cg(sparse.eye_array(12), x)[0]
sparse.linalg.gmres(sparse.eye_array(12), x)[0]
sparse.linalg.splu(sparse.eye_array(12, format='csc')).solve(x)
sparse.linalg.aslinearoperator(sparse.eye_array(12)) @ x
sparse.linalg.norm(s * sparse.eye_array(12, format='csc'))
sparse.linalg.spsolve(s * sparse.eye_array(12, format='csc'), c)
sparse.linalg.cg(s * sparse.eye_array(12, format='csc'), c)[0]
sparse.vstack([s * sparse.eye_array(2, format='csr')] * 2).toarray()
sparse.csgraph.shortest_path(P)
sparse.csgraph.laplacian(P)
metrics.mean_squared_error(c, x)
metrics.max_error(c, x)
metrics.mean_poisson_deviance(c, x)
metrics.log_loss(labels, x)
metrics.brier_score_loss(labels, x)
metrics.hinge_loss(labels, x)
metrics.roc_auc_score(labels, x) * s
metrics.silhouette_score(X, labels[:4])
metrics.pairwise.rbf_kernel(X, c.reshape(4, 3))
preprocessing.scale(X)
decomposition.PCA(2).fit(c.reshape(4, 3)).transform(X)
linear_model.LinearRegression().fit(X, c[:4]).coef_
linear_model.LinearRegression().fit(c.reshape(4, 3), c[:4]).predict(X)
linear_model.LogisticRegression().fit(c.reshape(4, 3), labels[:4]).predict_proba(X)
linear_model.LogisticRegression(tol=1e-12).fit(X, labels[:4]).coef_
linear_model.Lasso(0.001, tol=1e-12).fit(X, c[:4]).coef_
svm.SVR().fit(c.reshape(4, 3), c[:4]).predict(X)
gaussian_process.kernels.RBF(s)(X)
""".strip().splitlines()
