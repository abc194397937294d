//! Setting a file's view, and asking about it.

use super::handle::with;
use super::hints;
use super::representation::Representation;
use super::state::{File, concur};
use super::view::FileView;
use crate::prelude::*;

fn set_view(
    file: &File,
    displacement: MPI_Offset,
    [etype, filetype]: [MPI_Datatype; 2],
    representation: Ptr<c_char>,
    info: MPI_Info,
) -> Result {
    let is_current =
        displacement == i64::from(MPI_DISPLACEMENT_CURRENT) && file.has_mode(MPI_MODE_SEQUENTIAL);
    let check = || {
        if displacement < 0 && !is_current {
            fail!(MPI_ERR_ARG, "the displacement {displacement} is negative");
        }
        let representation = Representation::named(&representation.text()?)?;
        let aggregation = file.state().aggregation;
        let aggregation = hints::aggregation(info, aggregation)?;
        let view = FileView::new(displacement, etype, filetype, representation)?;
        view.check_order(!file.has_mode(MPI_MODE_RDONLY))?;
        Ok((view, aggregation))
    };
    let mut checked = check();
    let (shared, failures) = file.shared_pointer.meet(file.wire(), checked.is_err().into())?;
    if failures.contains(&1) {
        checked = concur(file.wire(), checked, "", 0);
    }
    let (mut view, aggregation) = checked?;
    file.shared_pointer.shift(-shared);
    if is_current {
        view.displacement = file.view().byte_offset(shared)?;
    }
    let mut state = file.state();
    (state.view, state.position, state.aggregation) = (view.into(), 0, aggregation);
    Ok(())
}

export!(
    fn MPI_File_set_view(
        file: MPI_File,
        displacement: MPI_Offset,
        etype: MPI_Datatype,
        filetype: MPI_Datatype,
        representation: Ptr<c_char>,
        info: MPI_Info,
    ) -> Result {
        with(file, |file| set_view(file, displacement, [etype, filetype], representation, info))
    }

    fn MPI_File_get_view(
        file: MPI_File,
        displacement: Ptr<MPI_Offset>,
        etype: Ptr<MPI_Datatype>,
        filetype: Ptr<MPI_Datatype>,
        representation: Ptr<c_char>,
    ) -> Result {
        with(file, |file| {
            let view = file.view();
            displacement.set(view.displacement)?;
            representation.put_text(view.representation.name(), MPI_MAX_DATAREP_STRING as usize)?;
            etype.set(view.etype.new_handle()?)?;
            filetype.set(view.filetype.new_handle()?)
        })
    }

    #[large]
    fn MPI_File_get_type_extent(
        file: MPI_File,
        datatype: MPI_Datatype,
        extent: Ptr<MPI_Aint>,
    ) -> Result {
        with(file, |file| {
            extent.set(file.view().representation.stored(&datatype::get(datatype)?)?.extent())
        })
    }

    fn MPI_File_get_byte_offset(
        file: MPI_File,
        offset: MPI_Offset,
        bytes: Ptr<MPI_Offset>,
    ) -> Result {
        with(file, |file| {
            let view = file.view();
            bytes.set(view.byte_offset(view.position(0, offset)?)?)
        })
    }
);
