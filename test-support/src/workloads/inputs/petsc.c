/* Solves Poisson's equation on a cube with MUMPS and with multigrid, and saves the solution with MPI's file I/O.
 *   petsc SIDE      in the folder for solution.bin and run.log */
#include <petscdmda.h>
#include <petscksp.h>

static PetscErrorCode assemble(DM grid, Mat matrix, Vec load) {
    DMDALocalInfo own;
    PetscScalar ***loads;
    PetscCall(DMDAGetLocalInfo(grid, &own));
    PetscCall(DMDAVecGetArray(grid, load, &loads));
    for (PetscInt k = own.zs; k < own.zs + own.zm; k++)
        for (PetscInt j = own.ys; j < own.ys + own.ym; j++)
            for (PetscInt i = own.xs; i < own.xs + own.xm; i++) {
                MatStencil at[7] = {{k, j, i},     {k - 1, j, i}, {k + 1, j, i}, {k, j - 1, i},
                                    {k, j + 1, i}, {k, j, i - 1}, {k, j, i + 1}};
                PetscScalar weights[7] = {6, -1, -1, -1, -1, -1, -1};
                for (int n = 1; n < 7; n++)
                    if (PetscMin(at[n].i, PetscMin(at[n].j, at[n].k)) < 0 ||
                        PetscMax(at[n].i, PetscMax(at[n].j, at[n].k)) >= own.mx)
                        at[n] = at[0], weights[n] = 0;
                PetscCall(MatSetValuesStencil(matrix, 1, at, 7, at, weights, ADD_VALUES));
                loads[k][j][i] = 1 + (i + 2 * j + 3 * k) % 5;
            }
    PetscCall(DMDAVecRestoreArray(grid, load, &loads));
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    return MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY);
}

static PetscErrorCode solve(Mat matrix, Vec load, Vec solution, PetscBool is_direct) {
    KSP solver;
    PC preconditioner;
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetErrorIfNotConverged(solver, PETSC_TRUE));
    PetscCall(KSPSetTolerances(solver, 1e-13, 0, 1e5, 200));
    PetscCall(KSPSetType(solver, is_direct ? KSPPREONLY : KSPCG));
    PetscCall(KSPGetPC(solver, &preconditioner));
    PetscCall(PCSetType(preconditioner, is_direct ? PCLU : PCGAMG));
    if (is_direct) PetscCall(PCFactorSetMatSolverType(preconditioner, MATSOLVERMUMPS));
    PetscCall(KSPSolve(solver, load, solution));
    return KSPDestroy(&solver);
}

static PetscErrorCode through_file(Vec vector, PetscFileMode mode) {
    PetscViewer file;
    PetscCall(PetscViewerCreate(PETSC_COMM_WORLD, &file));
    PetscCall(PetscViewerSetType(file, PETSCVIEWERBINARY));
    PetscCall(PetscViewerBinarySetUseMPIIO(file, PETSC_TRUE));
    PetscCall(PetscViewerFileSetMode(file, mode));
    PetscCall(PetscViewerFileSetName(file, "solution.bin"));
    PetscCall(mode == FILE_MODE_WRITE ? VecView(vector, file) : VecLoad(vector, file));
    return PetscViewerDestroy(&file);
}

static PetscErrorCode describe(FILE *log, Vec solution, Vec load) {
    PetscReal norms[2], most;
    PetscScalar work;
    PetscCall(VecNorm(solution, NORM_1_AND_2, norms));
    PetscCall(VecMax(solution, NULL, &most));
    PetscCall(VecDot(solution, load, &work));
    return PetscFPrintf(PETSC_COMM_WORLD, log, "%.15e %.15e %.15e %.15e\n", norms[0], norms[1], most, work);
}

int main(int argc, char **argv) {
    DM grid;
    Mat matrix;
    Vec load, solution;
    FILE *log;
    PetscInt side = atoi(argv[1]), any = PETSC_DECIDE;
    DMBoundaryType edge = DM_BOUNDARY_NONE;
    PetscCall(PetscInitializeNoArguments());
    PetscCall(PetscFOpen(PETSC_COMM_WORLD, "run.log", "w", &log));
    PetscCall(PetscFPrintf(PETSC_COMM_WORLD, log, "Results\n"));
    double start = MPI_Wtime();
    PetscCall(DMDACreate3d(PETSC_COMM_WORLD, edge, edge, edge, DMDA_STENCIL_STAR, side, side, side, any, any, any, 1, 1,
                           NULL, NULL, NULL, &grid));
    PetscCall(DMSetUp(grid));
    PetscCall(DMCreateMatrix(grid, &matrix));
    PetscCall(DMCreateGlobalVector(grid, &load));
    PetscCall(VecDuplicate(load, &solution));
    PetscCall(assemble(grid, matrix, load));
    for (int is_direct = 0; is_direct < 2; is_direct++) {
        PetscCall(solve(matrix, load, solution, is_direct));
        PetscCall(describe(log, solution, load));
    }
    PetscCall(through_file(solution, FILE_MODE_WRITE));
    PetscCall(VecZeroEntries(solution));
    PetscCall(through_file(solution, FILE_MODE_READ));
    PetscCall(describe(log, solution, load));
    PetscCall(PetscFPrintf(PETSC_COMM_WORLD, log, "Seconds %f\nFinished\n", MPI_Wtime() - start));
    PetscCall(PetscFClose(PETSC_COMM_WORLD, log));
    return PetscFinalize();
}
